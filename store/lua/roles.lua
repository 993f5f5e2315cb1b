-- A call can have three roles in an effect: it waits to send it, it is sending it, or it is the
-- caller that awaits its answer. This module tracks those roles, and ends them.

local Groups = require('groups')
local Indexes = require('indexes')
local Locks = require('locks')
local Records = require('records')
local Wakeups = require('wakeups')

local Roles = {}

local MAX_REDELIVERY_MS = 60000

-- Lists the call under its lease while it has a role, so that the sweep can end a dead worker's.
function Roles.track(effect, token)
  local has_role = effect.waiter == token or effect.caller == token and effect.delivery == 'pending'
  -- `restore` can open an attempt again after a later one has been made.
  for _, attempt in ipairs(effect.attempts) do
    has_role = has_role or attempt.token == token and attempt.open
  end
  if has_role then
    redis_call('HSET', key('calls', lease_of(token)), token, effect.id)
  else
    redis_call('HDEL', key('calls', lease_of(token)), token)
  end
end

function Roles.stop_waiting(effect, cause)
  Locks.dequeue(effect)
  effect.waiter, effect.waiting = nil, nil
  effect:update_state(cause)
end

-- From here on the effect waits with no call, and a job of any worker delivers it.
function Roles.wait_in_outbox(effect, delay_ms)
  effect.waiter = 'deliver:' .. effect.id
  effect:update_state()
  Wakeups.schedule(effect.waiter, now + delay_ms)
end

-- Nobody else will retry an effect that has no caller, so it goes back to wait if that is safe.
-- It takes its old place in the queues before it lets go of its resources.
local function redeliver(effect)
  if effect.waiter or now >= (effect.deliver_by or 0) or effect:is_open() then return end
  local safe = effect.state == 'failed' and not effect:was_refused()
    or effect.state == 'unknown' and (effect.terms.effect == 'idempotent' or effect:tool_has_key())
  if not safe then return end
  local backoff_ms = math.min(250 * 2 ^ (effect.attempt_count or 0), MAX_REDELIVERY_MS)
  local asked_ms = (effect.retry_at or 0) - now
  local pause_ms = math.min(math.max(backoff_ms, asked_ms), effect.deliver_by - now)
  effect.ground = effect.state == 'unknown' and effect:tool_has_key() and 'key' or nil
  Records.set_reply(effect, nil)
  Roles.wait_in_outbox(effect, pause_ms)
  Locks.enqueue(effect, effect.holds and Locks.must_hold(effect) and 0 or effect.arrival)
  effect.resumes_at = now + pause_ms
end

-- A compensation or confirmation tells the effect that it serves how it ended.
local function report_follow_up(effect)
  local original = Records.load(effect.terms.serves)
  if effect.state == 'failed' then effect.attention = 'follow_up_failed' end
  if not original then return end
  if effect.state == 'committed' and effect.terms.undoes and original.state == 'committed' then
    original.undone, original.undoing = true, nil
    original:update_state('compensation')
  end
  if effect.state == 'committed' then Records.drop_sealed_request(original) end
  Indexes.save(original)
  if original.terms.member then Groups.note_change(original.terms.member.group.id) end
end

-- A caller that got a 202 has left, so if its effect fails for good, an operator has to know.
local function review_accepted(effect)
  if effect.state == 'failed' then
    effect.attention = effect.attention or 'not_delivered'
  elseif effect.state == 'committed' then
    effect.promised = nil
  end
end

-- A 202 or a task's handle only says that the outcome will follow. If that turns out unknown, the
-- caller will retry, so its twin must find the effect.
function Roles.review_answer(effect)
  if effect.state ~= 'unknown' or not effect.delivery then return end
  local attempt, will_retry = effect:last_attempt(), effect.delivery == 'answered'
  if effect.promised then
    -- The store may not have heard yet that the caller has its 202.
    will_retry = will_retry or effect.caller ~= attempt.token and effect.caller ~= effect.waiter
    -- An idempotent twin does no harm, and must keep its own place in line.
    will_retry = will_retry and effect.terms.effect ~= 'idempotent'
  else
    -- If the attempt ended with a reply, its worker has judged whether that is an answer.
    will_retry = will_retry and not attempt.open and not attempt.status
  end
  if will_retry then effect.delivery = 'abandoned' end
end

-- The effect that this failed compensation was to undo, if that is still to be done.
function Roles.still_to_undo(effect)
  local original = effect.state == 'failed' and effect.terms.undoes
    and Records.load(effect.terms.serves)
  return original and original.undoing and original or nil
end

-- An operator has seen to an effect that needed attention.
function Roles.acknowledge(effect, decision)
  effect:add_event('operator acknowledged ' .. effect.attention, decision.note, decision)
  effect.attention, effect.promised = nil, nil
  Indexes.save(effect)
end

-- Saves an effect after an attempt or a wait has ended.
function Roles.conclude(effect)
  redeliver(effect)
  Roles.review_answer(effect)
  if effect.promised then review_accepted(effect) end
  if effect.terms.serves and effect.state ~= effect.indexed.state then report_follow_up(effect) end
  Indexes.save(effect)
end

-- Ends the roles of a call that cannot end them itself. With `try`, its other attempts stay open.
function Roles.end_all(effect, token, cause, try)
  if effect.waiter == token then Roles.stop_waiting(effect, cause) end
  for _, attempt in ipairs(effect.attempts) do
    if attempt.token == token and attempt.open and (not try or attempt.try == try) then
      if attempt.state == 'sent' then attempt.state = effect:is_read() and 'failed' or 'unknown' end
      effect:close_attempt(attempt, not effect:is_read())
      effect:update_state(cause)
    end
  end
  if effect.caller == token and effect.delivery == 'pending' then effect.delivery = 'abandoned' end
  Roles.conclude(effect)
end

return Roles
