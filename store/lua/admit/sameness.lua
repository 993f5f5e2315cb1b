-- What an effect has in common with the terms of a call.

local Same = {}

function Same.arguments(effect, terms)
  local digests = not effect.terms.revised and terms.former or terms
  return effect.terms.fingerprint == digests.fingerprint
end

-- Amounts in two currencies are not one amount spelt in two ways.
function Same.likeness(effect, terms)
  local old = effect.terms
  return terms.likeness and old.likeness == terms.likeness
    and (not old.currencies or not terms.currencies or old.currencies == terms.currencies)
end

function Same.caller(effect, terms)
  local old = effect.terms
  if not old.revised then
    local former = terms.former and terms.former.credential or terms.credential
    return old.credential == terms.credential or old.credential == former
  end
  return (old.signer or old.credential) == (terms.signer or terms.credential)
end

-- A signer is known by its key's id, which is no secret. Only the very signature earns the reply.
function Same.signature(effect, terms)
  local old = effect.terms
  return not old.signer or old.signature == terms.signature and old.credential == terms.credential
end

function Same.request(effect, terms)
  return Same.arguments(effect, terms) and Same.caller(effect, terms)
    and effect.terms.upstream == terms.upstream
end

return Same
