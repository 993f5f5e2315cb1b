-- Finds the twins of a call in the indexes that twins.lua keeps.

local Lost = require('lost')
local Records = require('records')
local StandIns = require('stand_ins')

local TwinSearch = {}

local MAX_TWINS = 16

-- An effect that the first release stored may be listed under the call's former digest.
local function digests_of(terms)
  return { terms.twin, terms.twin and terms.former and terms.former.twin }
end

-- This is far cheaper than a search, and nearly always false.
function TwinSearch.may_find(terms)
  for _, digest in ipairs(digests_of(terms)) do
    if redis_call('EXISTS', key('twins', digest), key('served', digest)) > 0 then return true end
  end
  return false
end

-- Whether the call is from another MCP session than the effect's, and one that is not known to
-- have been opened after the effect's call. Such a client is not retrying: it was there all along.
function TwinSearch.is_from_other_session(call, effect)
  local terms = call.terms
  if not terms.session or terms.session == effect.terms.session then return false end
  local called_at = effect.history[1].at
  for _, event in ipairs(effect.history) do
    if event.state == 'waiting' then called_at = event.at end
  end
  local opened_at = redis_call('ZSCORE', key('sessions', terms.upstream), terms.session)
  return (tonumber(opened_at) or 0) <= called_at
end

-- A batch that lists a call twice means it twice.
function TwinSearch.is_listed_beside(call, effect)
  local listed = call.terms.member
  for _, member in ipairs(listed and listed.batch and effect.members or NONE) do
    if member.batch == listed.batch and member.name ~= listed.name then return true end
  end
  return false
end

-- The ids in the index 'twins' or 'served' that may be twins of these terms, highest score first.
local function list(call, index, terms, highest, lowest)
  local found = {}
  for nth, digest in ipairs(digests_of(terms)) do
    local offset, is_former = 0, nth > 1
    repeat
      local ids = redis_call(
        'ZRANGE', key(index, digest), highest, lowest, 'BYSCORE', 'REV', 'LIMIT', offset, MAX_TWINS)
      for _, id in ipairs(ids) do
        local twin = Records.load(id)
        local is_other = twin
          and (is_former and twin.terms.revised or TwinSearch.is_listed_beside(call, twin))
        if not is_other then found[#found + 1] = id end
      end
      offset = offset + MAX_TWINS
    until #ids < MAX_TWINS or #found >= MAX_TWINS
  end
  return found
end

-- The effect that a twin repeats, and whether it is another session's. One that may have happened
-- matters more than one that has not, and the call's own more than another session's.
function TwinSearch.find(call, terms)
  local foreign, failed
  for _, id in ipairs(list(call, 'twins', terms, '+inf', '(' .. now)) do
    local twin = Records.load(id) or StandIns.replace(id, terms)
    if not terms.twins_are_duplicates and TwinSearch.is_from_other_session(call, twin) then
      foreign = foreign or twin.state ~= 'failed' and twin
    elseif twin.state ~= 'failed' then
      return twin
    else
      failed = failed or twin
    end
  end
  return foreign or failed, foreign and true
end

-- A twin whose caller still awaits its answer. Only one that was served before this effect first
-- looked counts, so that waiting twins pass each other.
function TwinSearch.find_served(call, effect)
  effect.twin_since = effect.twin_since or serial()
  for _, id in ipairs(list(call, 'served', effect.terms, effect.twin_since - 1, '-inf')) do
    if Records.load(id) then return Records.load(id) end
  end
end

-- An unknown twin that a retry has adopted. It is not listed as abandoned while that retry waits.
function TwinSearch.find_adopted(call, terms)
  if redis_call('EXISTS', key('unknown', terms.upstream)) == 0 then return nil end
  for _, id in ipairs(list(call, 'served', terms, '+inf', '-inf')) do
    local twin = Records.load(id)
    local attempt = twin and twin.state == 'unknown' and twin:find_attempt('state', 'unknown')
    if attempt and attempt.token ~= twin.caller then return twin end
  end
end

-- Nothing tells whether the caller of a lost effect got its answer, so a twin counts as its retry.
function TwinSearch.replace_lost(terms)
  for _, digest in ipairs(digests_of(terms)) do
    local served = key('served', digest)
    for _, id in ipairs(redis_call('ZRANGE', served, 0, MAX_TWINS - 1)) do
      local twin = Records.load(id) or Lost.has_existed(id) and StandIns.replace(id, terms)
      if not (twin and twin.indexed.served) then place(served, id, nil) end
    end
  end
end

return TwinSearch
