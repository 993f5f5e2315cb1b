-- A group binds names to effects. Its hash holds:
--
--   label        the group's name as the agent wrote it
--   name:<name>  the member's effect id
--   size         how many names it binds
--   auto:<route> how many members were named after that route
--   settled_at   when a member last settled
--   revision     grows with every change that a decision could rest on
--   shared       a call outside the group has replayed or depended on a member
--   closed       when it stopped taking writes
--   driven       it has a job, group:<group>, which runs again whenever a member changes
--   running      the tokens of the batches and gathers under way, for which the job waits
--   intent, unsent, decision, undo_asked, kept     as in policy/groups/group.py
--   digest       of the intent
--   met:<digest> the decision by which that intent met its rule
--   kept_for     the digest of the intent that put it in the operator's queue, if only one did
--   awaits_until members may still come until then, though their gather was cut short
--   acknowledged who last took it off the operator's queue
--   owes         the intent may yet have to undo or confirm members

local Effect = require('effect')
local Milestones = require('milestones')
local Wakeups = require('wakeups')

local Groups = {}

local USUAL_NAMES_PER_EFFECT, MAX_NAMES_PER_EFFECT = 32, 256

function Groups.field(group_id, field)
  return redis_call('HGET', key('group', group_id), field)
end

-- Wakes those who watch the group, and its job.
function Groups.note_change(group_id)
  Wakeups.wake('group:' .. group_id)
  local group = key('group', group_id)
  local label, driven, running = unpack(redis_call('HMGET', group, 'label', 'driven', 'running'))
  if label then redis_call('HINCRBY', group, 'revision', 1) end
  if driven and not running then Wakeups.schedule('group:' .. group_id, now) end
end

local function index_member(effect, group_id, state)
  if Effect.SETTLED[state] then
    redis_call('SREM', key('pending', group_id), effect.id)
    redis_call('HSET', key('group', group_id), 'settled_at', now)
  else
    redis_call('SADD', key('pending', group_id), effect.id)
  end
  Groups.note_change(group_id)
end

function Groups.index(effect, indexed)
  if effect.state == indexed.state then return end
  for _, member in ipairs(effect.members or NONE) do
    index_member(effect, member.group.id, effect.state)
  end
end

-- Without a name, any membership of that group matches.
function Groups.find_membership(effect, group_id, name)
  for index, member in ipairs(effect.members or NONE) do
    if member.group.id == group_id and (not name or member.name == name) then return index end
  end
end

function Groups.unbind(effect, index)
  local member = table.remove(effect.members, index)
  local group = key('group', member.group.id)
  for _, milestone in ipairs(member.marks or NONE) do Milestones.provide(milestone, effect, nil) end
  -- Another of its names may hold the same position.
  effect.indexed.standing = nil
  if not Groups.find_membership(effect, member.group.id) then
    redis_call('SREM', key('pending', member.group.id), effect.id)
  end
  redis_call('HDEL', group, 'name:' .. member.name)
  redis_call('HINCRBY', group, 'size', -1)
  return member
end

local function name_after_route(effect, group)
  local route = effect.terms.route
  while true do
    local count = redis_call('HINCRBY', group, 'auto:' .. route, 1)
    local name = count == 1 and route or route .. '-' .. count
    if redis_call('HEXISTS', group, 'name:' .. name) == 0 then return name end
  end
end

-- The index of the name that an effect gives up for a new one, if any. It keeps its first name.
-- A group that lost a name would count that member as failed, so decided groups give way first.
local function spare_name(effect)
  local count, undriven = #effect.members, nil
  if count < USUAL_NAMES_PER_EFFECT then return nil end
  for index = 2, count do
    local group = key('group', effect.members[index].group.id)
    local driven, decision = unpack(redis_call('HMGET', group, 'driven', 'decision'))
    if decision and not driven then return index end
    undriven = undriven or not driven and index
  end
  return count >= MAX_NAMES_PER_EFFECT and (undriven or 2) or nil
end

-- Gives the effect a name in a group. The name must be free.
function Groups.bind(effect, member)
  local group = key('group', member.group.id)
  member.name = member.name or name_after_route(effect, group)
  member.joined_at = member.joined_at or now
  effect.members = effect.members or {}
  local spare = spare_name(effect)
  if spare then Groups.unbind(effect, spare) end
  table.insert(effect.members, member)
  redis_call('HSET', group, 'label', member.group.label, 'name:' .. member.name, effect.id)
  redis_call('HINCRBY', group, 'size', 1)
  effect.indexed.standing = nil
  -- The group is told the indexed state, because `save` tells it only of changes from that.
  if effect.indexed.state then index_member(effect, member.group.id, effect.indexed.state) end
end

-- A group must not undo what somebody outside it now relies on.
function Groups.rely_on(effect, terms)
  local home = effect.terms.member
  if not home or terms.member and terms.member.group.id == home.group.id then return end
  if Groups.find_membership(effect, home.group.id) then
    redis_call('HSET', key('group', home.group.id), 'shared', 1)
  end
end

-- An effect has one follow-up at most: a compensation once its group has closed, or else a
-- confirmation. Several workers may try to make it at once, or one of each kind.
function Groups.awaits_follow_up(original, terms)
  if not original or original.state ~= 'committed' or original.follow_up then return false end
  if terms.undoes then return original.undoing end
  return not Groups.field(original.terms.member.group.id, 'closed')
end

function Groups.leave_all(effect)
  while effect.members and #effect.members > 0 do
    local group_id = Groups.unbind(effect, 1).group.id
    -- A batch may have more members to come. Its job deletes the group if none does.
    if Groups.field(group_id, 'size') == '0' and not Groups.field(group_id, 'driven') then
      redis_call('DEL', key('group', group_id))
      Wakeups.schedule('group:' .. group_id, nil)
    end
  end
end

-- A member is retained from when the last member of its group settles.
function Groups.retained_until(effect)
  local latest = 0
  for _, member in ipairs(effect.members or NONE) do
    local id = member.group.id
    local busy = redis_call('EXISTS', key('pending', id)) == 1
      or Groups.field(id, 'driven')
      or redis_call('ZSCORE', shard .. 'attention', 'group:' .. id)
    latest = math.max(latest, busy and now or tonumber(Groups.field(id, 'settled_at')) or 0)
  end
  return latest + effect.terms.retain_ms
end

return Groups
