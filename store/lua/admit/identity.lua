-- Whether a call repeats an earlier effect, and what follows if it does.

local Groups = require('groups')
local Instructions = require('admit/instructions')
local Records = require('records')
local Resends = require('admit/resends')
local Same = require('admit/sameness')
local StandIns = require('stand_ins')
local TwinSearch = require('admit/twin_search')
local Waiters = require('admit/waiters')
local Wakeups = require('wakeups')

local Identity = {}

local function is_failed_or_undone(effect)
  return effect.state == 'failed' or effect.state == 'compensated'
end

-- The call gets this effect's answer. It lends the effect its name and, if it `adopts`, becomes the
-- caller of an effect whose own caller has left.
local function attach(call, effect, adopts)
  local terms = call.terms
  Groups.rely_on(effect, terms)
  -- The call has passed no barrier, so its group must check that the effect passed these.
  if terms.member then terms.member.needs = terms.needs end
  local renamed = Waiters.take_name(effect, terms.member)
  adopts = adopts and effect.delivery == 'abandoned'
  if adopts then effect.caller, effect.delivery = call.token, 'pending' end
  if adopts or renamed then Instructions.save(call, effect) end
end

-- For a call that is the same operation as the effect, but may not see its reply.
function Identity.report_state(call, effect, reason)
  local done = effect.state == 'committed'
  attach(call, effect, done)
  return Instructions.refuse(call, done and 'already_done' or 'completion_unknown', reason, effect)
end

-- The round that the tool waits for. A continuation that surely did nothing leaves it waiting.
local function awaited_round(effect)
  for index = #effect.attempts, 1, -1 do
    if effect.attempts[index].state ~= 'failed' then return effect.attempts[index].paused end
  end
end

-- A round that is over would do its work again. One that was never seen is the tool's to judge.
local function is_continuation(call, effect)
  local round = call.continues and awaited_round(effect)
  if not round then return false end
  if call.continues == round then return true end
  return call.continues ~= 'first' and not effect:find_attempt('paused', call.continues)
end

-- Whether the attempt that the call is to make can do no more than the effect's earlier ones may
-- have done. It then needs no approval and no charge of its own.
function Identity.is_one_effect(call, effect)
  local is_harmless = call.terms.effect == 'idempotent' or call.terms.resend == 'keyed'
  return effect.state == 'unknown' and (is_harmless or is_continuation(call, effect))
end

-- Whether a repeat may go to the tool although the effect is unknown.
local function may_resend(call, effect)
  if call.terms.effect == 'idempotent' or is_continuation(call, effect) then return true end
  call.ground = Resends.ground(call, effect)
  return call.ground
end

-- Whether this very request was given the effect's name, when it was refused as its lookalike.
local function is_bound_lookalike(call, effect)
  local member = call.terms.member
  local index = member and member.name
    and Groups.find_membership(effect, member.group.id, member.name)
  local bound = index and effect.members[index].lookalike
  return bound and bound == call.terms.fingerprint and Same.caller(effect, call.terms)
    and effect.terms.upstream == call.terms.upstream
end

-- The lookalike does not adopt the effect, because the effect's own caller may yet retry.
local function report_to_lookalike(call, effect)
  Groups.rely_on(effect, call.terms)
  local code = effect.state == 'committed' and 'already_done' or 'completion_unknown'
  return Instructions.refuse(call, code, 'lookalike', effect)
end

-- For a repeat that has the effect's key or name, and other arguments.
local function judge_reworded(call, effect)
  local terms = call.terms
  if Resends.is_checked(call, effect) and Same.likeness(effect, terms) then
    local is_anothers = effect.terms.conversation ~= terms.conversation
    if effect.state == 'committed' and is_anothers and is_bound_lookalike(call, effect) then
      return report_to_lookalike(call, effect)
    end
    if effect.state == 'committed' or effect.state == 'waiting' then
      return Identity.report_state(call, effect, 'lookalike')
    end
    call.ground = Resends.ground(call, effect)
    if call.ground then return nil end
    if terms.member then -- Its group must wait for the effect, and not count the member as lost.
      terms.member.lookalike = terms.fingerprint
      attach(call, effect, false)
    end
    return Resends.hold_back(call, effect)
  end
  if is_bound_lookalike(call, effect) then return report_to_lookalike(call, effect) end
  if terms.key_from_template then return Identity.report_state(call, effect, 'reworded') end
  return Instructions.refuse(call, 'key_reused', terms.identity and 'key' or 'name', effect)
end

local function await_undoing(call, effect)
  Wakeups.watch('effect:' .. effect.id, call.token)
  local wait = { kind = 'wait', reason = 'undoing', blocked_by = { effect.id } }
  return Instructions.give(call, wait, effect)
end

-- The instruction for a repeat, or nil if it is to be sent.
function Identity.judge_repeat(call, effect)
  local terms, state = call.terms, effect.state
  local in_progress = effect.waiter or effect:is_open()
  local saw_it_end = call.joined == effect.id and effect.replied and not in_progress
    and Same.signature(effect, terms)
  if is_failed_or_undone(effect) and not (saw_it_end and state == 'failed') then return nil end
  if not Same.caller(effect, terms) then
    return Instructions.refuse(call, 'caller_mismatch', nil, effect)
  end
  if effect.undoing then return await_undoing(call, effect) end
  if not Same.arguments(effect, terms) then return judge_reworded(call, effect) end
  if state == 'committed' and not Same.signature(effect, terms) then
    -- A twin that came a moment later would be sent too, and would get a reply of its own.
    local is_twin = not terms.identity and not (terms.member and terms.member.name)
    if is_twin and terms.effect == 'idempotent' then return nil end
    return Identity.report_state(call, effect, 'signature')
  end
  if state == 'committed' and not effect.replied then
    return Identity.report_state(call, effect, 'no_reply')
  end
  if state == 'committed' or saw_it_end then
    attach(call, effect, state ~= 'unknown')
    return Instructions.give(call, { kind = 'replay' }, effect, Records.reply(effect))
  end
  if in_progress then
    attach(call, effect, true)
    if call.defer then return Instructions.accept(call, effect) end
    Wakeups.watch('effect:' .. effect.id, call.token)
    return Instructions.give(call, { kind = 'join' }, effect)
  end
  if may_resend(call, effect) then return nil end
  attach(call, effect, false)
  return Resends.hold_back(call, effect)
end

-- Returns the earlier effect by key or name, if any, or else nil and an instruction.
local function find_earlier(call)
  local terms, own = call.terms, call.own
  local is_write = terms.effect ~= 'read'
  local named = terms.member and StandIns.named_effect(terms.member, is_write and terms)
  local earlier
  if terms.identity then
    local ids = redis_call('MGET', key('key', terms.identity), key('alias', terms.identity))
    earlier = ids[1] and (Records.load(ids[1]) or StandIns.replace(ids[1], terms)) or nil
    local told_of = not earlier and Records.load(ids[2])
    if told_of and told_of.state == 'committed' and Same.request(told_of, terms) then
      if told_of.undoing then return nil, await_undoing(call, told_of) end
      if not named or is_failed_or_undone(named) then attach(call, told_of, false) end
      return nil, Instructions.refuse(call, 'already_done', 'twin', told_of)
    end
  elseif is_write then
    local counts = named and not named:is_read() and named.terms.upstream == terms.upstream
    earlier = counts and named or own
  elseif own and own.id == call.id then
    earlier = own -- this very admission has run before, and must not make its read twice
  end
  if not named or named == earlier or is_failed_or_undone(named) then return earlier end
  if named:is_read() and not is_write then return nil end
  if not earlier and is_bound_lookalike(call, named) then
    if named.undoing then return nil, await_undoing(call, named) end
    if named.state ~= 'unknown' or not Resends.is_checked(call, named) then
      return nil, report_to_lookalike(call, named)
    end
    -- After a look it goes on as a new call, which lookalikes.lua then sends as the resend.
    return nil, not Resends.ground(call, named) and Resends.hold_back(call, named) or nil
  end
  if not earlier and Same.request(named, terms) then
    return nil, Identity.report_state(call, named, 'twin')
  end
  local may_repeat = is_write and not named:is_read() and named.terms.upstream == terms.upstream
  if may_repeat and not Same.caller(named, terms) then
    return nil, Instructions.refuse(call, 'caller_mismatch', nil, named)
  end
  return nil, Instructions.refuse(call, 'key_reused', 'name', named)
end

-- Where every twin is the same operation, one may have taken over since this effect failed.
local function find_successor(call, effect)
  local twin = effect.state == 'failed' and effect.twinned and effect.terms.twins_are_duplicates
    and Waiters.is_retry(call, effect) and TwinSearch.find(call, effect.terms)
  return twin and twin.state ~= 'failed' and twin
end

-- Passes a new call, and a repeat that is to be sent. For that one it sets `call.earlier`.
function Identity.check(call)
  local earlier, instruction = find_earlier(call)
  if not earlier then return instruction end
  instruction = Identity.judge_repeat(call, earlier)
  if instruction then return instruction end
  local successor = find_successor(call, earlier)
  if successor and successor.undoing then return await_undoing(call, successor) end
  if successor then return Identity.report_state(call, successor, 'twin') end
  call.earlier = earlier
end

return Identity
