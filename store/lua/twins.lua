-- Twins are calls with the same fingerprint and caller. An effect is listed for its twins once it
-- is `twinned`. That is after its barriers, so a dependent never stands in its predecessor's way.

local Wakeups = require('wakeups')

local Twins = {}

local FOR_EVER = 2 ^ 52

-- Until when a twin is the same operation; nil if it is not.
local function repeatable_until(effect)
  local terms, state = effect.terms, effect.state
  if effect.delivery ~= 'abandoned' and not terms.twins_are_duplicates then return nil end
  if effect.succeeded or state == 'compensated' or effect:was_refused() then return nil end
  if state == 'committed' and terms.effect == 'idempotent' then return nil end
  -- An inferred route may really be a read, which must not be blocked for good.
  local fades = state == 'unknown' and terms.inferred and not effect:is_open()
  local since = fades and effect.resent_at or effect.since
  return (effect:is_settled() or fades) and since + (terms.window_ms or 0) or FOR_EVER
end

-- Whether the effect's client may have given up on it unseen, were it slow. A key or a name in a
-- group would find it anyway. `_is_watched` in store/short_path.py says the same.
function Twins.is_watched(terms)
  return terms.resend == 'checked' and terms.likeness and not terms.seems_to_read
    and not (terms.identity or terms.member and terms.member.marks)
end

-- When the effect's client began to wait, in microseconds. That can be well before the store heard
-- of the call, as when an MCP server is slow to list its tools.
function Twins.called_at(effect)
  return effect.arrival - (effect.age_us or 0)
end

-- If a watched effect was slow to commit, until when an equal call may be its retry.
function Twins.retried_until(effect)
  local was_slow = effect.since - math.floor(Twins.called_at(effect) / 1000) >= PATIENCE_MS
  if was_slow and Twins.is_watched(effect.terms) and not effect:last_attempt().resolved then
    return effect.since + (effect.terms.settle_ms or 0)
  end
end

-- The effect's score in the index of its lookalikes, if it belongs there. That is the latest time
-- at which a retry may arrive or, while its caller awaits the answer, minus the time of its call.
local function alike_score(effect, repeatable)
  local terms, state, attempt = effect.terms, effect.state, effect:last_attempt()
  if not attempt or state == 'failed' or state == 'waiting' then return nil end
  -- An AWS SDK makes up both a key and a token in the body for each call, so a retry has new ones.
  local has_sdks_key = terms.signer and not terms.key_from_template
  if terms.identity and not has_sdks_key and terms.resend ~= 'checked' then return nil end
  local is_in_doubt = effect.delivery == 'abandoned' or state == 'unknown'
  if repeatable and is_in_doubt then return repeatable end
  if state == 'unknown' and effect.delivery == 'pending' then return FOR_EVER end
  if terms.resend ~= 'checked' or terms.seems_to_read or effect.deliver_by then return nil end
  local is_unanswered = state == 'sent' or state == 'committed' and effect.delivery == 'pending'
  if is_unanswered and Twins.is_watched(terms) then return -math.floor(effect.arrival / 1000) end
  if state ~= 'committed' then return nil end
  return Twins.retried_until(effect) or effect:was_unknown() and effect.since or nil
end

function Twins.index(effect, indexed, twinned)
  local twin = effect.terms.twin
  local served = twinned and effect.delivery == 'pending' and twinned or nil
  local repeatable = twinned and repeatable_until(effect) or nil
  if served ~= indexed.served then place(key('served', twin), effect.id, served) end
  if repeatable ~= indexed.repeatable then
    place(key('twins', twin), effect.id, repeatable)
    if repeatable then Wakeups.wake('twins:' .. twin) end
  end
  local alike = twinned and effect.terms.likeness and alike_score(effect, repeatable) or nil
  if alike ~= indexed.alike then place(key('alike', effect.terms.likeness), effect.id, alike) end
  indexed.served, indexed.repeatable, indexed.alike = served, repeatable, alike
end

return Twins
