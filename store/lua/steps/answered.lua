#!lua flags=allow-oom
-- answered: a caller has its answer, or has gone without one, which makes its twin a retry.
--
--   ARGV   a CallEnd; a short one, or ''
--   reply  nothing of use

local ended = cmsgpack.unpack((...))
return require('endings').answered(
  ended.id, ended.token, ended.delivery, ended.cancel_cause or '', ended.is_sending)
