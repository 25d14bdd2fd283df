-- Signs a day's usage for the store that has just sent all of its part. See history.go.
--
-- ARGV: the field that lists the day's signers, the mark that the store left before it began,
-- its origin, and then the other origins whose rows it holds.
local rows, day = KEYS[1], KEYS[2]
local field, attempt, origin = ARGV[1], ARGV[2], ARGV[3]
if redis.call('HGET', day, '#from ' .. origin) ~= attempt then
  return redis.error_reply('the day was evicted while it was being sent')
end
redis.call('HSET', day, '#from ' .. origin, 'own')
-- If such an origin still runs, it may have more, and so it still sends its own.
for i = 4, #ARGV do redis.call('HSETNX', day, '#from ' .. ARGV[i], 'copy') end
local signers = redis.call('HGET', rows, field) or ''
if not string.find(signers, origin, 1, true) then redis.call('HSET', rows, field, signers .. ' ' .. origin) end
return 1
