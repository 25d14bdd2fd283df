-- Enters handshakes, and returns a 1 for each that is fresh and a 0 for each replay.
--
-- A key is one user's handshakes. A score is the second until which the entry is
-- pinned, above a random stamp by which a repeat of this call knows its own entry.
-- ARGV: entries kept once unpinned, seconds that a key lasts, the stamp; then for
-- each key a handshake and how long it is pinned.
local call, stamps = redis.call, 1048576
local kept, last, stamp = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local now = tonumber(call('TIME')[1])
local verdicts = {}
for i, key in ipairs(KEYS) do
  local id, pin = ARGV[2 + 2 * i], ARGV[3 + 2 * i]
  if call('ZADD', key, 'NX', string.format('%.0f', (now + pin) * stamps + stamp), id) == 1 then
    verdicts[i] = '1'
    call('EXPIRE', key, last)
    local extra = call('ZCARD', key) - kept
    if extra > 0 then
      extra = math.min(extra, call('ZCOUNT', key, '-inf', string.format('%.0f', now * stamps)))
      if extra > 0 then call('ZREMRANGEBYRANK', key, 0, extra - 1) end
    end
  else
    verdicts[i] = call('ZSCORE', key, id) % stamps == stamp and '1' or '0'
  end
end
return table.concat(verdicts)
