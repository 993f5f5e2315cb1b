-- Admission is two ordered lists of checks. A check returns nil to pass, or else an instruction,
-- which makes the call wait, refuses it or answers it. The first instruction ends the step.
--
-- A check gets the `call`: its Admission (store/steps.py), with these fields added.
--
--   terms, sealed_request   as the worker sent them
--   own                     the effect that the call has had to do with so far, if any
--   earlier                 the effect that it repeats and may send again. `Identity` finds it
--   ground                  why it may send an unknown effect again (see resends.lua)
--   effect                  the effect that it is waiting to send
--
-- short/admit.lua skips all this for a write that meets no other call. It must not skip a check
-- that can stop such a write, so add that check's key to `in_the_way` there.

local Groups = require('groups')
local Identity = require('admit/identity')
local Indexes = require('indexes')
local Instructions = require('admit/instructions')
local Leases = require('leases')
local Locks = require('locks')
local Lost = require('lost')
local PauseCheck = require('admit/pause_check')
local Records = require('records')
local Resends = require('admit/resends')
local Roles = require('roles')
local Terms = require('terms')
local TwinCheck = require('admit/twin_check')
local TwinSearch = require('admit/twin_search')
local Waiters = require('admit/waiters')

local Checks = {}

local MAX_GROUP_SIZE, LONGEST_EXTRA_TURN_MS = 10000, 60000

local function is_in_closed_group(terms)
  return terms.member and terms.effect ~= 'read' and Groups.field(terms.member.group.id, 'closed')
end

local function resends_unknown(call)
  return call.earlier and call.earlier.state == 'unknown'
end

local function group_is_open(call)
  if is_in_closed_group(call.terms) then return Instructions.refuse(call, 'group_closed') end
end

local function follow_up_is_wanted(call)
  local original_id = call.terms.serves
  if original_id and not Groups.awaits_follow_up(Records.load(original_id), call.terms) then
    return Instructions.refuse(call, 'already_done')
  end
end

local function may_have_lookalike(terms)
  return terms.likeness and terms.twin and redis_call('EXISTS', key('alike', terms.likeness)) == 1
end

local function is_reworded_retry(call)
  return not call.earlier and may_have_lookalike(call.terms)
    and require('admit/lookalikes').is_retry(call)
end

local function is_twins_retry(call)
  if call.earlier then return false end
  local twin = TwinSearch.find(call, call.terms)
  return twin and twin.state ~= 'failed' or TwinSearch.find_adopted(call, call.terms)
end

local function backlog_has_room(call)
  if not call.room or resends_unknown(call) then return nil end
  local backlog = tonumber(redis_call('HGET', shard .. 'unsettled', call.terms.upstream)) or 0
  if backlog < call.room then return nil end
  -- The retry of an effect that may have happened is no new write, and must hear of that effect.
  if is_twins_retry(call) or is_reworded_retry(call) then return nil end
  return Instructions.refuse(call, 'overloaded', 'unsettled')
end

local function is_not_shed(call)
  if not call.shed or resends_unknown(call) then return nil end
  if TwinSearch.may_find(call.terms) or is_reworded_retry(call) then return nil end
  return Instructions.refuse(call, 'overloaded', 'capacity')
end

local function group_has_room(call)
  local member = not call.earlier and call.terms.member
  if member and (tonumber(Groups.field(member.group.id, 'size')) or 0) >= MAX_GROUP_SIZE then
    return Instructions.refuse(call, 'too_large', 'group')
  end
end

-- These run once, before the call has an effect, so a refusal leaves nothing in the store.
local ON_ARRIVAL = {
  group_is_open,
  follow_up_is_wanted,
  Identity.check,
  backlog_has_room,
  is_not_shed,
  group_has_room,
}

local function is_still_wanted(call, effect)
  if not call.was_waiting then return nil end
  if effect.dismissed == effect.waiter or is_in_closed_group(effect.terms) then
    effect.dismissed = nil
    return Instructions.turn_away(call, 'group_closed')
  end
  if call.delivers and now >= effect.deliver_by then
    return PauseCheck.check(call, effect) or Instructions.turn_away(call, 'dependency_pending')
  end
end

local function barriers_are_open(call, effect)
  if effect.terms.needs and not call.defer then
    return require('admit/barriers').check(call, effect)
  end
end

local function retries_no_lookalike(call, effect)
  local may_find = not effect.twinned and may_have_lookalike(effect.terms)
  if may_find then return require('admit/lookalikes').check(call, effect) end
end

local function remembers_views(call, effect)
  if call.terms.refuses_stale then require('admit/staleness').remember_views(call, effect) end
end

local function views_are_current(call, effect)
  if effect.views then return require('admit/staleness').check(call, effect) end
end

local function budgets_have_room(call, effect)
  if call.terms.spends then return require('admit/budget_check').check(call, effect) end
end

local function is_approved(call, effect)
  if call.terms.approval then return require('admit/approval_check').check(call, effect) end
end

-- A deferred call leaves its effect in the outbox. The job that delivers it asks again.
local function is_not_deferred(call, effect)
  if not call.defer then return nil end
  effect.deliver_by = now + effect.terms.retain_ms
  Roles.wait_in_outbox(effect, 0)
  -- Jobs run in any order, so the effect takes its place in the queues now.
  if not effect.terms.needs then Locks.enqueue(effect) end
  local original = Records.load(effect.terms.serves)
  if original then
    original.follow_up = effect.id
    Indexes.save(original)
  end
  return Instructions.accept(call, effect)
end

local function resources_are_free(call, effect)
  local blocker, recheck_ms = Locks.blocker(effect)
  if not blocker then return nil end
  Locks.enqueue(effect)
  if effect.deliver_by and (Records.load(blocker) or NONE).deliver_by then
    -- The entry ahead may use up all of `retain`, and this one must still get its turn afterwards.
    local retain_ms = effect.terms.retain_ms
    local extra_ms = math.min(retain_ms, LONGEST_EXTRA_TURN_MS)
    local last_turn_at = math.floor(effect.arrival / 1000) + retain_ms + extra_ms
    effect.deliver_by = math.max(effect.deliver_by, last_turn_at)
  end
  return Instructions.wait(call, 'resource', { blocker }, recheck_ms)
end

local function has_permit(call, effect)
  if not call.stop_before_sent then return nil end
  Locks.enqueue(effect)
  effect.waiting = { reason = 'capacity' }
  Instructions.save(call, effect)
  return Instructions.give(call, { kind = 'ready' }, effect)
end

-- These run each time that a waiting call asks. They must all pass in the step that writes `sent`.
local BEFORE_SENDING = {
  is_still_wanted,
  remembers_views,
  barriers_are_open,
  retries_no_lookalike,
  TwinCheck.check,
  PauseCheck.check,
  budgets_have_room,
  is_approved,
  is_not_deferred,
  resources_are_free,
  views_are_current,
  Resends.check_key,
  has_permit,
}

-- Every check has passed. What a sent effect takes or spends is taken here.
local function send(call, effect)
  if call.predecessors then
    require('admit/barriers').remember_predecessors(effect, call.predecessors)
  end
  if call.stamp_ms then effect.stamp = require('stamps').of(effect:resources(), call.stamp_ms) end
  if call.pots then require('admit/budget_check').take(call, effect) end
  if call.approval then require('admit/approval_check').take(call, effect) end
  Locks.acquire(effect)
  effect:add_attempt({
    token = call.token, try = call.try, sequence = serial(), sent_at = now, state = 'sent',
    open = true, ground = effect.ground,
  })
  if effect.ground then
    effect:add_event('resent: ' .. effect.ground)
    effect.resent_at = now
  end
  effect.ground, effect.views = nil, nil
  Roles.stop_waiting(effect)
  Instructions.save(call, effect)
  return Instructions.send(call, effect)
end

local function run(checks, call)
  for _, check in ipairs(checks) do
    local instruction = check(call, call.effect)
    if instruction then return instruction end
  end
end

local function find_own(call)
  local own, token, terms = Records.load(call.known), call.token, call.terms
  if own then return own end
  local id = redis_call('HGET', key('calls', lease_of(token)), token)
  own = Records.load(id or call.id)
  if own or not id then return own end
  Lost.end_role(id, token)
  -- The call was the lost effect's waiter, so it knows that nothing was sent, and starts again.
  if id == call.known and not call.joined and not call.delivers then
    local name = terms.identity and key('key', terms.identity)
    if name and redis_call('GET', name) == id then redis_call('DEL', name) end
    if terms.twin then place(key('served', terms.twin), id, nil) end
  end
end

function Checks.admit(admission, terms, sealed_request)
  local call = cmsgpack.unpack(admission)
  if not Leases.covers(call.token) then return Instructions.give(call, { kind = 'lapsed' }) end
  call.terms, call.sealed_request = Terms.unpack(terms), sealed_request ~= '' and sealed_request
  local own = find_own(call)
  call.own = own

  local attempt = own and own:last_attempt()
  if attempt and attempt.token == call.token and attempt.try == call.try then
    return Instructions.send(call, own) -- this very step has run before
  end
  if own and own.waiter == (call.delivers and 'deliver:' .. own.id or call.token) then
    call.effect, call.was_waiting = own, true
  elseif call.delivers then
    return Instructions.refuse(call, 'not_found')
  else
    local instruction = run(ON_ARRIVAL, call)
    if instruction then return instruction end
    call.effect = Waiters.begin(call)
  end
  return run(BEFORE_SENDING, call) or send(call, call.effect)
end

return Checks
