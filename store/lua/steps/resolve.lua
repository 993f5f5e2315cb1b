#!lua flags=allow-oom
-- resolve: a probe or an operator says what became of an effect. Resolving one that needs
-- attention to the state it already has acknowledges it.
--
--   ARGV   a Resolution; the reply to replay from now on, or ''
--   reply  { 'resolved' | 'unchanged' | 'live' | 'stale' | 'conflict' | 'missing' | 'owed',
--          record }
--
-- 'owed' leaves the effect to `queue/acknowledge`, which knows what waits for a compensation.

local Lost = require('lost')
local Records = require('records')
local Roles = require('roles')
local Wakeups = require('wakeups')
local Witnesses = require('witnesses')

local resolution = cmsgpack.unpack(ARGV[1])
local effect, state, probe = Records.load(resolution.id), resolution.state, resolution.probe
if not effect then return { 'missing', false } end

local function reply(result)
  return { result, Records.export(effect.id) }
end

-- These say that somebody stopped waiting or that the key is in use, so they are no result.
local NO_RESULT = {
  [408] = true, [409] = true, [423] = true, [444] = true, [460] = true, [499] = true,
}

-- A tool replays its own reply to the same key, even a 202 for work that then came to nothing.
local function may_be_stored_under_key(attempt)
  local status = attempt.status
  return attempt.is_tools_error or status and status < 500 and not NO_RESULT[status]
end

local function probe_objection()
  if effect.state ~= 'unknown' or not effect:is_latest(probe.sequence) then return 'stale' end
  if state == 'committed' then return nil end
  -- `Resends.prepare` has ruled it out. The first release's effects have nil, and may be absent.
  if effect.terms.probe_can_fail == false then return 'conflict' end
  if effect:is_live() or not probe.began_quiet then return 'live' end
  -- A search lags behind the write, which may have landed at the last moment that it could.
  local lag_ms = probe.absent_after_ms or 0
  if lag_ms > 0 and probe.began_at < effect:quiet_since() + lag_ms then return 'live' end
end

local function operator_objection()
  local is_in_question = effect.state == 'unknown'
    or effect.state == 'failed' and effect.terms.serves
    or effect:is_settled() and not effect.undone and not effect.undoing
      and effect.attention and effect.attention ~= 'reversal'
  if not is_in_question then return 'conflict' end
  -- It may be the very resolution that a late success has overruled, sent again.
  if effect.state == 'committed' and resolution.force then return 'conflict' end
  if state == 'failed' and effect:is_live() and not resolution.force then return 'live' end
end

if effect:has_recorded(resolution) then return reply('resolved') end
if resolution.sequence and not effect:is_latest(resolution.sequence) then return reply('stale') end
if resolution.only_unknown and effect.state ~= 'unknown' and effect.attention then
  return reply('conflict')
end
if not probe and (effect.state == state or effect.undone and state == 'committed') then
  if not effect.attention then return reply('unchanged') end
  if Roles.still_to_undo(effect) then return reply('owed') end
  Roles.acknowledge(effect, resolution)
  return reply('resolved')
end
local may_be_at_tool = effect.replaces_lost and Lost.has_call(effect.id)
if state == 'failed' and may_be_at_tool and not resolution.force then return reply('live') end
local objection = probe and probe_objection() or not probe and operator_objection()
if objection then return reply(objection) end

if effect.waiter then
  Wakeups.notify(effect.waiter)
  Roles.stop_waiting(effect, resolution.cause)
end
if #effect.attempts == 0 then -- it never left, and the operator has done it by hand
  effect:add_attempt({ token = '', sequence = serial(), sent_at = now, recorded = true })
end
for _, attempt in ipairs(effect.attempts) do
  if state == 'failed' and attempt.state ~= 'failed' then
    attempt.state, attempt.resolved, attempt.next = 'failed', true, nil
    effect:close_attempt(attempt, false)
    if may_be_stored_under_key(attempt) then effect:renew_key() end
  end
end
if state == 'committed' then
  local attempt = effect:last_attempt()
  for _, other in ipairs(effect.attempts) do
    if other.state == 'unknown' then attempt = other end
  end
  attempt.state, attempt.resolved = 'committed', true
end

local is_wanted_again = effect.terms.serves and effect.state == 'unknown' and state == 'failed'
effect:update_state(resolution.cause, resolution.note, resolution)
Records.set_reply(effect, state == 'committed' and ARGV[2])
effect.attention = nil
if not probe then effect.deliver_by, effect.promised = nil, nil end -- an operator's word is final
-- No caller will repeat a compensation or a confirmation, so the outbox does.
if is_wanted_again and not probe then effect.deliver_by = now + effect.terms.retain_ms end
if state == 'committed' then
  effect.digest = resolution.digest
  Witnesses.check(effect, resolution.witness)
end
Roles.conclude(effect)
return reply('resolved')
