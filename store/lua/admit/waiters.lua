-- Makes a call the waiter of an effect: of a new one, or of an earlier one that it sends again.

local Groups = require('groups')
local Indexes = require('indexes')
local Milestones = require('milestones')
local Records = require('records')
local Resends = require('admit/resends')
local Same = require('admit/sameness')
local StandIns = require('stand_ins')
local Terms = require('terms')
local Twins = require('twins')

local Waiters = {}

-- Gives the effect a member's name, taking it from a spent effect or a read. True if that is news.
function Waiters.take_name(effect, member)
  if not member or Groups.find_membership(effect, member.group.id, member.name) then
    return false
  end
  local bearer = StandIns.named_effect(member)
  if bearer then
    Groups.unbind(bearer, Groups.find_membership(bearer, member.group.id, member.name))
    Indexes.save(bearer)
  end
  Groups.bind(effect, member)
  return true
end

-- Gives `heir` the names of the effect whose place it takes, and the promise made to its caller.
function Waiters.inherit(heir, effect)
  local index = 1
  while effect.members and effect.members[index] do
    -- A closed group keeps the effect that it had, or its trace would lose what was undone.
    if Groups.field(effect.members[index].group.id, 'closed') then
      index = index + 1
    else
      local member = Groups.unbind(effect, index)
      -- If the heir only has other words, the member's repeat is its lookalike.
      member.lookalike = Same.likeness(heir, effect.terms)
        and (member.lookalike or effect.terms.fingerprint) or nil
      Waiters.take_name(heir, member)
    end
  end
  -- The heir takes the effect's place in the operator's queue, should it fail too.
  if effect.attention == 'not_delivered' then effect.attention = nil end
  heir.promised, effect.promised = heir.promised or effect.promised, nil
end

local function start_waiting(call, effect)
  effect.waiter, effect.arrival, effect.ground = call.token, serial(), call.ground
  effect.age_us = call.age_us
  effect.grace_until = effect.terms.needs and now + (effect.terms.grace_ms or 0)
  if effect.terms.twin then effect.caller, effect.delivery = call.token, 'pending' end
  effect:update_state()
  Waiters.take_name(effect, call.terms.member)
  if call.sealed_request then Records.set_sealed_request(effect, call.sealed_request) end
  return effect
end

-- A retry from outside a group does not free its member there of what that was to wait for.
local function leave_needs(call, effect)
  local home, new = effect.terms.member, call.terms.member
  if not home or new and new.group.id == home.group.id then return end
  local index = Groups.find_membership(effect, home.group.id, home.name)
  if index then effect.members[index].needs = effect.terms.needs end
end

local function create(call, predecessor)
  local effect, identity = Records.new(call.id, call.terms), call.terms.identity
  if predecessor then
    -- A tool that has seen the key of an undone effect would replay it instead of acting.
    effect.key_is_spent = predecessor.key_is_spent or predecessor.undone
    effect.succeeds, predecessor.succeeded = predecessor.id, true
    leave_needs(call, predecessor)
    Waiters.inherit(effect, predecessor)
    Indexes.save(predecessor)
    if identity then redis_call('DEL', key('key', identity)) end
  end
  effect.attached.identity = identity
  return start_waiting(call, effect)
end

-- A new attempt keeps the effect's key. It takes the rest of its rules from the call, unless an
-- earlier attempt may have happened under the old ones.
function Waiters.reopen(call, effect)
  local old, new = effect.terms, call.terms
  if effect.state == 'failed' then
    leave_needs(call, effect)
    if effect.attention == 'not_delivered' then effect.attention = nil end -- until it fails again
    Milestones.retract(effect)
    Twins.index(effect, effect.indexed, nil)
    Terms.keep_key(new, old)
    effect.terms, effect.twinned = new, new.twin and effect.twinned
  else
    for _, rule in ipairs({ 'needs', 'approval', 'spends', 'conversation' }) do
      Terms.copy(old, new, rule)
    end
    -- Every MCP call names a round, but an idempotent one is sent again without continuing any.
    local continues = call.continues and new.effect ~= 'idempotent'
    if call.ground or continues then Groups.rely_on(effect, new) end
    if call.ground then Resends.prepare(call, effect) end
    if old.signer then -- the next reply will be the answer to this call's signature
      Terms.copy(old, new, 'credential')
      Terms.copy(old, new, 'signature')
    end
  end
  effect.deliver_by, effect.views = nil, call.effect and call.effect.views
  Records.set_reply(effect, nil)
  return start_waiting(call, effect)
end

-- Whether the call would be another attempt at this effect, and not a new effect in its place.
function Waiters.is_retry(call, effect)
  return effect.state == 'unknown'
    or effect.state == 'failed' and not effect:was_refused() and Same.request(effect, call.terms)
end

-- A call that has only one group's name in common with an effect is not what other groups meant.
local function is_another_groups_too(call, effect)
  local terms = call.terms
  if terms.identity or not terms.member then return false end
  if Same.arguments(effect, terms) or Same.likeness(effect, terms) then return false end
  for _, member in ipairs(effect.members or NONE) do
    if member.group.id ~= terms.member.group.id then return true end
  end
  return false
end

function Waiters.begin(call)
  local earlier = call.earlier
  if earlier and Waiters.is_retry(call, earlier) then return Waiters.reopen(call, earlier) end
  if earlier and is_another_groups_too(call, earlier) then return create(call, nil) end
  return create(call, earlier)
end

return Waiters
