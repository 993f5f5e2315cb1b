-- Whether a new call may be the retry of an effect that it does not simply repeat: it is a
-- lookalike, or has another key or session, or came while that effect was unknown or slow.
-- Such a call is never given the effect's reply as its own.

local Conversations = require('conversations')
local Groups = require('groups')
local Identity = require('admit/identity')
local Indexes = require('indexes')
local Instructions = require('admit/instructions')
local Lost = require('lost')
local Records = require('records')
local Resends = require('admit/resends')
local Same = require('admit/sameness')
local StandIns = require('stand_ins')
local Twins = require('twins')
local TwinSearch = require('admit/twin_search')
local Waiters = require('admit/waiters')
local Wakeups = require('wakeups')

local Lookalikes = {}

local MAX_CANDIDATES = 16

local function is_in_doubt(effect)
  return effect.state == 'unknown' or effect.delivery == 'abandoned'
end

-- Only under `checked` is it known whose conversation an effect belongs to.
local function is_own(call, effect)
  return Resends.is_checked(call, effect) and effect.terms.conversation == call.terms.conversation
end

-- In microseconds. A call that was held back has a new effect each time that it asks.
local function arrival(call, effect)
  return math.min(effect.arrival, call.age_us and now_us - call.age_us or effect.arrival)
end

local function may_retry(call, earlier, arrived)
  if is_in_doubt(earlier) then
    -- A caller that got the tool's own error may have corrected its call.
    return Resends.is_checked(call, earlier) or not earlier:was_answered_by_tool()
  end
  if not is_own(call, earlier) or arrived > (earlier.refused_at or arrived) then return false end
  local came_late = arrived >= Twins.called_at(earlier) + PATIENCE_MS * 1000
  if earlier.state ~= 'committed' then return came_late end
  -- Of several repeats of an unknown effect, one is sent or gets its reply. The rest end here.
  local arrived_at = math.floor(arrived / 1000)
  return earlier:was_unknown() and arrived_at < earlier.since
    or came_late and arrived_at <= (Twins.retried_until(earlier) or 0)
end

-- Its worker may have died unnoticed. The call is then a retry, which shows once the lease lapses.
local function is_unanswered(call, earlier, arrived)
  return is_own(call, earlier) and earlier.delivery == 'pending'
    and earlier:last_attempt().sequence < arrived
end

-- Of the call's lookalikes and twins that pass the test, the one that was sent last.
local function find(call, effect, test)
  local index, arrived = key('alike', call.terms.likeness), arrival(call, effect)
  local found
  for _, scores in ipairs({ { '+inf', math.floor(arrived / 1000) }, { 0, '-inf' } }) do
    local ids = redis_call(
      'ZRANGE', index, scores[1], scores[2], 'BYSCORE', 'REV', 'LIMIT', 0, MAX_CANDIDATES)
    for _, id in ipairs(ids) do
      local earlier = Records.load(id) or Lost.has_existed(id) and StandIns.replace(id, call.terms)
      if not (earlier and earlier.indexed.alike) then
        place(index, id, nil)
      elseif Same.likeness(earlier, call.terms) and not TwinSearch.is_listed_beside(call, earlier)
        and test(call, earlier, arrived)
        and not (found and found:last_attempt().sequence > earlier:last_attempt().sequence) then
        found = earlier
      end
    end
  end
  return found
end

local function has_own_twin(call)
  if call.terms.identity or not TwinSearch.may_find(call.terms) then return false end
  local twin, is_foreign = TwinSearch.find(call, call.terms)
  return twin and twin.state ~= 'failed' and not is_foreign
end

-- A member that is refused stands for the effect in doubt, so its group and its repeat go by that.
local function pass_name(call, earlier)
  local member = call.terms.member
  if not member or TwinSearch.is_from_other_session(call, earlier) then return end
  member.needs, member.lookalike = call.terms.needs, call.terms.fingerprint
  if not is_in_doubt(earlier) then return end
  Groups.rely_on(earlier, call.terms)
  if Waiters.take_name(earlier, member) then Indexes.save(earlier) end
end

local function refuse_as_done(call, effect, earlier)
  local reason = is_in_doubt(earlier) and 'lookalike' or 'possible_retry'
  Indexes.forget(effect)
  Groups.rely_on(earlier, call.terms)
  pass_name(call, earlier)
  if TwinSearch.is_from_other_session(call, earlier) then
    return Instructions.refuse(call, 'already_done', 'session', earlier)
  end
  -- The effect's own caller may yet retry, unless it is this very conversation.
  if not is_own(call, earlier) then
    return Instructions.refuse(call, 'already_done', reason, earlier)
  end
  earlier.refused_at = earlier.refused_at or serial()
  Indexes.save(earlier)
  return Identity.report_state(call, earlier, reason)
end

-- A call with another key or session may be another operation, so it gets an effect of its own.
local function resend(call, effect, earlier)
  local has_other_key = call.terms.identity and earlier.terms.identity
  if has_other_key or TwinSearch.is_from_other_session(call, earlier) then
    Conversations.drop_notice(call.terms.conversation, earlier) -- a look buys one resend
    effect.ground, effect.twinned = call.ground, serial()
  else
    Waiters.inherit(earlier, effect)
    Indexes.forget(effect)
    call.effect = Waiters.reopen(call, earlier)
  end
end

local function wait_for(call, earlier)
  Wakeups.watch('effect:' .. earlier.id, call.token)
  return Instructions.wait(call, earlier.undoing and 'undoing' or 'twin', { earlier.id })
end

-- For a call that has no effect yet.
function Lookalikes.is_retry(call)
  return find(call, { arrival = now_us }, may_retry) ~= nil
end

function Lookalikes.check(call, effect)
  local retried = find(call, effect, may_retry)
  local earlier = retried or find(call, effect, is_unanswered)
  if not earlier or has_own_twin(call) then return nil end
  if not retried or earlier.undoing then return wait_for(call, earlier) end
  local is_checked, is_done = Resends.is_checked(call, earlier), earlier.state == 'committed'
  local is_twin = is_in_doubt(earlier) and Same.arguments(earlier, call.terms)
  if is_twin and (is_done or not is_checked) then return nil end -- twin_check.lua refuses it
  if is_done then return refuse_as_done(call, effect, earlier) end
  if not is_in_doubt(earlier) or is_checked and earlier.delivery == 'pending' then
    return wait_for(call, earlier)
  end
  call.ground = is_checked and Resends.ground(call, earlier) or nil
  if call.ground then return resend(call, effect, earlier) end
  Indexes.forget(effect)
  pass_name(call, earlier)
  if is_checked then return Resends.hold_back(call, earlier) end
  return Instructions.refuse(call, 'completion_unknown', 'lookalike', earlier)
end

return Lookalikes
