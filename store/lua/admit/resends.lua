-- Whether the repeat of an unknown effect may be sent under `resend: keyed` or `checked`.
-- If it may, it has a *ground*. `Ground` in policy/record.py lists them.

local Conversations = require('conversations')
local Instructions = require('admit/instructions')
local Same = require('admit/sameness')
local Terms = require('terms')
local Twins = require('twins')
local Wakeups = require('wakeups')

local Resends = {}

local RECHECK_MS = 1000
-- An effect that is sent again in other words is known by those words from then on.
local FROM_THE_REPEAT = { 'fingerprint', 'twin', 'likeness', 'currencies', 'session' }

function Resends.is_checked(call, effect)
  return call.terms.resend == 'checked' and effect.terms.resend == 'checked'
    and call.terms.effect ~= 'idempotent'
end

-- Whether the conversation began such a deed after `since`, and ended it before this call came.
local function has_done(call, kind, since)
  local deed = Conversations.deed(call.terms.conversation, kind)
  return deed and deed.began > since and deed.ended <= now_us - (call.age_us or 0)
end

local function has_looked(call, effect, notice)
  if not notice.told_at then return false end
  local since = math.max(notice.told_at, effect:quiet_since() * 1000)
  if not call.terms.checked_by then return has_done(call, 'look', since) end
  for _, route in ipairs(call.terms.checked_by) do
    if has_done(call, 'look:' .. route, since) then return true end
  end
end

local function ground_after_error(call, effect, notice)
  local is_own = call.terms.conversation == effect.terms.conversation
  local delivered_at = is_own and notice.at or not is_own and effect:quiet_since() * 1000
  if delivered_at and has_done(call, 'success', delivered_at) then return 'success' end
  if notice.is_refusal and has_done(call, 'refusal', notice.at) then return 'refusals' end
  if notice.told_at and now >= Conversations.settles_at(notice, effect) then return 'settle' end
end

local function checked_ground(call, effect)
  local is_later_round = call.continues and call.continues ~= 'first'
  local awaits_probe = effect.terms.probed and not call.has_probed
  -- A call that starts afresh is given the tool's open question, and was never told to look.
  local has_open_question = (effect:last_attempt().paused or 'first') ~= 'first'
    and Same.request(effect, call.terms)
    and (not call.terms.identity or call.terms.identity == effect.terms.identity)
  if effect:is_live() or is_later_round or awaits_probe or has_open_question then return nil end
  local is_plain_error = effect:is_plain_error()
  if is_plain_error and call.terms.seems_to_read then return 'read' end
  local notice = Conversations.notice(call.terms.conversation, effect) or NONE
  if has_looked(call, effect, notice) then return 'look' end
  return is_plain_error and ground_after_error(call, effect, notice) or nil
end

function Resends.ground(call, effect)
  if effect.state ~= 'unknown' or effect.waiter or effect:is_open() then return nil end
  if Resends.is_checked(call, effect) then return checked_ground(call, effect) end
  return call.terms.resend == 'keyed' and effect:tool_has_key() and 'key' or nil
end

-- A resend under `keyed` may have waited for so long that the tool has forgotten its key.
function Resends.check_key(call, effect)
  if effect.ground ~= 'key' or effect.terms.effect == 'idempotent' then return nil end
  if not effect:tool_has_key() then return Instructions.turn_away(call, 'completion_unknown') end
end

-- For a repeat with no ground. Under `checked` it waits for as long as the tool may be working,
-- unless the tool is itself waiting for the answer to a question.
function Resends.hold_back(call, effect)
  local recheck_ms
  local is_working = effect.waiter or effect:is_live() and not effect:last_attempt().paused
  if is_working and Resends.is_checked(call, effect) then
    recheck_ms = effect:live_until() > now and effect:live_until() - now or RECHECK_MS
    Wakeups.watch('effect:' .. effect.id, call.token)
  end
  return Instructions.give(call, { kind = 'unknown', recheck_ms = recheck_ms }, effect)
end

-- Makes an unknown effect ready for the attempt that `call.ground` allows. That attempt outdates
-- the conversation's notice, so a look buys one resend, and is kept until it has.
function Resends.prepare(call, effect)
  local old, new = effect.terms, call.terms
  if call.ground == 'key' then return end
  -- The tool may replay its error to the same key. A caller that repeats its own key wants that.
  local repeats_own_key = old.identity and old.identity == new.identity
    and not old.key_from_template
  if effect:last_attempt().is_tools_error and not repeats_own_key then effect:renew_key() end
  -- Its probe will ask in the repeat's words, and so may miss what the earlier ones did.
  if old.probed and not Same.arguments(effect, new) then Terms.set(old, 'probe_can_fail', false) end
  Twins.index(effect, effect.indexed, nil)
  for _, name in ipairs(FROM_THE_REPEAT) do Terms.copy(old, new, name) end
  effect.twinned = new.twin and (effect.twinned or serial())
  if new.identity and not old.identity then
    Terms.copy(old, new, 'identity')
    Terms.copy(old, new, 'key_from_template')
    effect.attached.identity = new.identity
  end
end

return Resends
