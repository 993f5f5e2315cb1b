-- The short path of `answered`, for a caller that has the reply which short/record.lua stored.
-- True if it has done the step. store/short_path.py lists the fields of `short_call_end`.

local _, short_call_end = ...
if short_call_end == '' then return nil end

local id, token, twin, likeness = struct.unpack('ssss', short_call_end)
local progress, terms, reply = read_effect(id)
if not progress or string.byte(progress) ~= 0 then return nil end
local _, sequence, sent_at, ended_at, status, _, replied, answered, sender =
  struct.unpack(SHORT_PROGRESS, progress)
if ended_at == 0 or answered == 1 or sender ~= token then return nil end
if redis_call('EXISTS', key('watchers:effect', id)) == 1 then return nil end

redis_call('ZREM', key('served', twin), id)
if likeness ~= '' then redis_call('ZREM', key('alike', likeness), id) end
progress = struct.pack(
  SHORT_PROGRESS, 0, sequence, sent_at, ended_at, status, 0, replied, 1, token)
write_effect(id, progress, terms, reply)
redis_call('HDEL', key('calls', lease_of(token)), token)
return true
