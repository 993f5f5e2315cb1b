-- Opens a call's terms as far as the steps need them. store/codec.py describes the packed form.
--
-- The result has the digests and the rules under their names in policy/terms.py, and `resources`
-- is a list of ids. The details are never opened. Only `set`, `copy` and `keep_key` change terms.

local LONG_NAMES = require('schema').LONG_NAMES

local Terms = {}

local FRAME, DIGEST_BYTES = '>I2c0I4c0', 16
local DIGEST_AT = { identity = 1, fingerprint = 17, credential = 33, twin = 49 }
local FIRST_RESOURCE_AT = 65
local NO_DETAILS = '\128' -- an empty map

-- Nil for a digest of zeros, which stands for none.
local function hex(digests, at)
  local a, b, c, d = struct.unpack('>I4I4I4I4', digests, at)
  if a + b + c + d > 0 then return string.format('%08x%08x%08x%08x', a, b, c, d) end
end

local function open(digests, rules, details, packed)
  local terms = {
    packed = { digests = digests, rules = rules, details = details, as_read = packed },
    identity = hex(digests, DIGEST_AT.identity),
    fingerprint = hex(digests, DIGEST_AT.fingerprint),
    credential = hex(digests, DIGEST_AT.credential),
    twin = hex(digests, DIGEST_AT.twin),
    resources = #digests > FIRST_RESOURCE_AT and {} or nil,
    effect = 'irreversible', -- this class is left out of the rules
  }
  for name, value in pairs(rules) do terms[LONG_NAMES[name] or name] = value end
  for at = FIRST_RESOURCE_AT, #digests, DIGEST_BYTES do
    table.insert(terms.resources, hex(digests, at))
  end
  return terms
end

function Terms.unpack(packed)
  local digests, rules, details_at = struct.unpack(FRAME, packed)
  return open(digests, cmsgpack.unpack(rules), string.sub(packed, details_at), packed)
end

function Terms.pack(terms)
  -- A group writes into the table `member`, so terms that have one are always packed anew.
  if terms.packed.as_read and not terms.member then return terms.packed.as_read end
  local digests, rules = terms.packed.digests, cmsgpack.pack(terms.packed.rules)
  return struct.pack(FRAME, #digests, digests, #rules, rules) .. terms.packed.details
end

-- Sets a rule.
function Terms.set(terms, name, value)
  local stored_name = name
  for short, long in pairs(LONG_NAMES) do
    if long == name then stored_name = short end
  end
  terms[name], terms.packed.rules[stored_name], terms.packed.as_read = value, value, nil
end

-- Gives `terms` a rule or a digest of `source`.
function Terms.copy(terms, source, name)
  local at, digests = DIGEST_AT[name], terms.packed.digests
  if not at then return Terms.set(terms, name, source[name]) end
  local digest = string.sub(source.packed.digests, at, at + DIGEST_BYTES - 1)
  terms[name], terms.packed.as_read = source[name], nil
  terms.packed.digests = digests:sub(1, at - 1) .. digest .. digests:sub(at + DIGEST_BYTES)
end

-- Gives a retry's terms the key and the details of the effect that it retries.
function Terms.keep_key(terms, earlier)
  Terms.copy(terms, earlier, 'identity')
  Terms.copy(terms, earlier, 'key_from_template')
  terms.packed.details = earlier.packed.details
end

-- Terms that have only these rules.
function Terms.new(rules)
  local terms = open(string.rep('\0', FIRST_RESOURCE_AT - 1), {}, NO_DETAILS)
  for name, value in pairs(rules) do Terms.set(terms, name, value) end
  return terms
end

return Terms
