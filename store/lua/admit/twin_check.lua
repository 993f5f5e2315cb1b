-- Whether an effect that has never been sent is only a twin of an earlier one.

local Groups = require('groups')
local Identity = require('admit/identity')
local Indexes = require('indexes')
local Instructions = require('admit/instructions')
local TwinSearch = require('admit/twin_search')
local Waiters = require('admit/waiters')
local Wakeups = require('wakeups')

local TwinCheck = {}

local function give_way(call, effect, twin)
  Waiters.inherit(twin, effect)
  Indexes.forget(effect)
  Instructions.save(call, twin)
end

-- A call with a key of its own is never given a twin's reply.
local function judge_keyed(call, effect, twin)
  if not twin or twin.state == 'failed' then twin = TwinSearch.find_adopted(call, effect.terms) end
  if not twin then return nil end
  give_way(call, effect, twin)
  if twin.state == 'committed' then
    -- If this refusal is lost on its way, a retry under the same key must get it again.
    redis_call('SET', key('alias', effect.terms.identity), twin.id, 'PX', effect.terms.window_ms)
  end
  return Identity.report_state(call, twin, 'twin')
end

local function wait_for_served_twin(call, effect)
  local served = not effect.terms.twins_are_duplicates and TwinSearch.find_served(call, effect)
  if not served then return nil end
  Wakeups.watch('effect:' .. served.id, call.token)
  Wakeups.watch('twins:' .. effect.terms.twin, call.token)
  if served.waiting and served.waiting.reason == 'approval' then
    return Instructions.wait(call, 'approval', served.waiting.blocked_by)
  end
  return Instructions.wait(call, 'twin', { served.id })
end

local function judge(call, effect)
  local terms = effect.terms
  TwinSearch.replace_lost(terms)
  local twin, is_foreign = TwinSearch.find(call, terms)
  if twin and twin.undoing then
    Wakeups.watch('effect:' .. twin.id, call.token)
    return Instructions.wait(call, 'undoing', { twin.id })
  end
  if terms.identity then return judge_keyed(call, effect, twin) end
  if not twin then return wait_for_served_twin(call, effect) end
  if is_foreign and (terms.effect ~= 'idempotent' or twin.waiter or twin:is_open()) then
    -- The call neither adopts the twin nor names it, so the twin's own caller can still retry.
    Indexes.forget(effect)
    if twin.state == 'committed' then Groups.rely_on(twin, call.terms) end
    local code = twin.state == 'committed' and 'already_done' or 'completion_unknown'
    return Instructions.refuse(call, code, 'session', twin)
  end
  give_way(call, effect, twin)
  local instruction = Identity.judge_repeat(call, twin)
  if not instruction then call.effect = Waiters.reopen(call, twin) end
  return instruction
end

-- A keyed call passes a twin that is still `sent`, which may become unknown while the call waits.
local function judge_again(call, effect)
  local terms = effect.terms
  if not terms.identity or terms.effect == 'idempotent' or effect:last_attempt() then return nil end
  -- It was let go as a resend, or its caller was promised that it would be delivered.
  if effect.ground or effect.promised or effect.deliver_by then return nil end
  local twin = TwinSearch.may_find(terms) and TwinSearch.find(call, terms)
  if twin and twin.state == 'unknown' then return judge_keyed(call, effect, twin) end
end

-- A call that passes may have given up its effect, and have its twin as `call.effect` instead.
function TwinCheck.check(call, effect)
  if not effect.terms.twin then return nil end
  if effect.twinned then return judge_again(call, effect) end
  local instruction = TwinSearch.may_find(effect.terms) and judge(call, effect)
  if instruction then return instruction end
  if call.effect == effect then effect.twinned, effect.twin_since = serial(), nil end
end

return TwinCheck
