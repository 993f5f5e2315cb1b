-- The general paths of the steps `record` and `answered`.

local Indexes = require('indexes')
local Lost = require('lost')
local Records = require('records')
local Roles = require('roles')
local Wakeups = require('wakeups')
local Witnesses = require('witnesses')

local Endings = {}

local function close(effect, attempt, ending)
  local is_ruled_out = attempt.resolved and attempt.state == 'failed'
  effect:close_attempt(attempt, ending.live and not is_ruled_out)
  attempt.recorded, attempt.status = true, ending.status
  attempt.paused = ending.awaited_round -- This name is part of the store's format.
  attempt.ended_at = now -- a resolution may have closed the attempt before its reply came
  attempt.receipts = ending.receipts
  attempt.is_tools_error = (ending.status or 0) >= 500 and not ending.reply_lost or nil
  effect.retry_at = ending.retry_after_ms and now + ending.retry_after_ms
  attempt.next = attempt.state == ending.state and ending.next or nil
  for _, round in ipairs(effect.attempts) do
    -- A whole answer to a continuation means that the earlier rounds are over too.
    if round.paused and ending.status and not ending.live then round.live_until = nil end
  end
end

function Endings.record(ending, reply)
  local effect = Records.load(ending.id)
  local attempt = effect and effect:find_attempt('sequence', ending.sequence)
  if not attempt and (not effect or effect.replaces_lost) then
    if ending.token and not ending.open then Lost.end_role(ending.id, ending.token) end
    -- The lost effect may have had other attempts, so only a success settles its stand-in.
    attempt = effect and ending.state == 'committed' and effect:find_attempt('token', 'lost')
  end
  if not attempt or attempt.recorded then return Records.export(ending.id) end

  local had_committed = effect.state == 'committed' or effect.state == 'compensated'
  local is_latest = attempt == effect:last_attempt()
  local cause = ending.cause or attempt.state ~= 'sent' and 'late reply' or nil
  local contradicts = attempt.resolved and ending.state ~= 'unknown'
    and ending.state ~= attempt.state

  attempt.is_late = attempt.state ~= 'sent' or nil
  if ending.state == 'committed' and effect.terms.conversation and not effect:is_read() then
    require('conversations').note_deed(effect.terms.conversation, 'success', effect.arrival)
  end
  if ending.state == 'committed' and effect.waiter then
    Wakeups.notify(effect.waiter)
    Roles.stop_waiting(effect, 'late reply')
  end
  -- Only a success overrules a resolution without an operator, since that is the safe side.
  if not attempt.resolved or ending.state == 'committed' then attempt.state = ending.state end
  if not ending.open then close(effect, attempt, ending) end
  if not effect:update_state(cause) and contradicts then
    effect:add_event(cause, 'says ' .. ending.state)
  end
  if contradicts then effect.attention = 'contradiction' end

  if ending.state == 'committed' then
    if not had_committed or attempt.resolved then Records.set_reply(effect, reply) end
    if not had_committed then effect.digest = ending.digest end
    -- A probe or an operator may have come first, with no witness.
    if not had_committed or attempt.resolved and not (effect.witness or contradicts) then
      attempt.reversed = Witnesses.check(effect, ending.witness)
    end
  elseif effect.state == ending.state and is_latest and not effect.waiter then
    Records.set_reply(effect, reply) -- for the calls that have joined it
  end

  -- A task's caller was answered with its handle, and is in doubt again if the task ends unknown.
  local is_due = effect.delivery == 'pending' or ending.delivery == 'abandoned' and not ending.open
  if ending.delivery and effect.caller == attempt.token and is_due then
    effect.delivery = ending.delivery
  end
  Roles.conclude(effect)
  Roles.track(effect, attempt.token)
  return Records.export(effect.id)
end

function Endings.answered(id, token, delivery, cancelled, is_sending)
  local effect = Records.load(id)
  -- An admission whose reply was lost may have given the call a role in another effect instead.
  local has_role = effect and effect.caller == token and effect.delivery == 'pending'
    or redis_call('HGET', key('calls', lease_of(token)), token) == id
  if not effect or effect.replaces_lost and effect.caller ~= token then
    -- Only this role still shows that a lost effect is at the tool, so `record` ends it then.
    if has_role and not is_sending then Lost.end_role(id, token) end
    return
  end

  local attempt = effect:last_attempt()
  local is_open = attempt and attempt.token == token and attempt.open
  if cancelled ~= '' and is_open and not attempt.cancelled then
    attempt.cancelled = true
    effect:note_cancellation(cancelled, effect:is_read()) -- a sent write runs on
  end
  -- This step may be late, and tell of a 202 or a handle that the outcome has since outdated. A
  -- caller whose lease lapsed may also have given up unseen, and gone to another worker.
  local is_outdated = effect.delivery == 'abandoned' and effect:was_unknown()
  if effect.caller == token and not is_outdated then
    effect.delivery = delivery
    Roles.review_answer(effect)
  end
  Indexes.save(effect)
  if has_role then Roles.track(effect, token) end
end

return Endings
