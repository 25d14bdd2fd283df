-- Drops rows of removed names that have not changed since a place in the log. See sweep.go.
--
-- ARGV: that place; then for each row its field, its user's field, and 1 if it is the caller's own.
local rows, log, cutoff = KEYS[1], KEYS[2], tonumber(ARGV[1])
local call = redis.call
local function place(field) return tonumber(call('ZSCORE', log, field)) or math.huge end

local function removed(user, own)
  local value = call('HGET', rows, user)
  if not value then return own end -- a user of a file, whom only the edges that list them can know
  local ok, body = pcall(cjson.decode, string.match(value, '^%d+ user (.*)') or '')
  return ok and type(body) == 'table' and body.deleted == true and place(user) <= cutoff
end

for i = 2, #ARGV, 3 do
  local field, user, at = ARGV[i], ARGV[i + 1], place(ARGV[i])
  -- Rounds take an empty log for an evicted one.
  if at <= cutoff and removed(user, ARGV[i + 2] == '1') and call('ZCARD', log) > 1 then
    call('HDEL', rows, field)
    call('ZREM', log, field)
    if field == user and at > (tonumber(call('HGET', rows, '#purged')) or 0) then call('HSET', rows, '#purged', at) end
  end
end
return 1
