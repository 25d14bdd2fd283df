-- One round of one edge. Running it twice does no harm. Its other half is round.go.
--
-- rows   hash: field -> "VERSION BODY", and the fields that start with #. They
--        share the key so that Redis cannot lose the rows and keep the counters.
-- log    sorted set: field, by the number of its latest change
-- alive  sorted set: process, by the millisecond of its latest round
-- edges  hash: box -> "MILLISECOND BODY"
-- news   list: the latest reports of open connections
-- Further keys are hashes of one day's usage, in the form of rows; see history.go.
local rows, log, alive, edges, news = unpack(KEYS, 1, 5)
local ask = cjson.decode(ARGV[1]) -- then come triples: a key's index, a field, a value
local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local state = call('HMGET', rows, '#seq', '#mark', '#news', '#beat ' .. ask.witness, '#beat ' .. ask.line, '#audits', '#purged')
for i = 1, 7 do state[i] = tonumber(state[i]) or 0 end
if (state[1] > 0) ~= (call('EXISTS', log) == 1) then -- one of the two was evicted
  call('UNLINK', rows, log)
  state = {0, 0, 0, 0, 0, 0, 0}
end
local seq, mark, told, witnessed, beat, audits, purged = unpack(state)

if witnessed < ask.seen then return {'lost', witnessed} end
if beat > ask.beat then return redis.error_reply('a later round overtook this one') end
if ask.mark >= 0 and ask.mark ~= mark then
  -- The client may be repeating a proposal whose answer it missed.
  if call('HGET', rows, ARGV[3]) == ARGV[4] then return {'repeat'} end
  return {'stale'}
end

local values, cursor = {}, seq
if seq > ask.cursor then
  local fields = call('ZRANGEBYSCORE', log, ask.cursor + 1, '+inf', 'LIMIT', 0, ask.limit)
  if #fields > 0 then values = call('HMGET', rows, unpack(fields)) end
  if #fields == ask.limit then cursor = tonumber(call('ZSCORE', log, fields[#fields])) end
end
local behind = cursor < seq

local function version(value) return tonumber(string.match(value, '^%d+')) or 0 end
for i = 2, #ARGV, 3 do
  local key, field, value = KEYS[tonumber(ARGV[i])], ARGV[i + 1], ARGV[i + 2]
  local old = call('HGET', key, field)
  if not old or version(old) < version(value) then
    call('HSET', key, field, value)
    if key == rows then
      seq = seq + 1
      call('ZADD', log, seq, field)
      if string.sub(field, 1, 1) == 'u' then mark = math.max(mark + 1, now) end
    end
  end
end
for i = 6, #KEYS do call('PERSIST', KEYS[i]) end -- an edge of the first release sets an expiry
-- Rows from the edge's store need not come back to it. Proposed ones are not there yet.
if not behind and ask.mark < 0 then cursor = seq end

local members, heard, missed, absent = {}, {}, false, false
if ask.member ~= '' then
  call('ZREMRANGEBYSCORE', alive, '-inf', now - ask.dead)
  absent = call('ZADD', alive, now, ask.member) == 1
  members = call('ZRANGE', alive, 0, -1)
  if ask.told >= 0 and told > ask.told then
    heard = call('LRANGE', news, ask.told - told, -1)
    missed = #heard < told - ask.told
  end
  if ask.news ~= '' then
    told = told + 1
    call('RPUSH', news, ask.news)
    call('LTRIM', news, -32 * #members, -1)
  end
  if ask.edge ~= '' then call('HSET', edges, ask.box, string.format('%.0f %s', now, ask.edge)) end
end

call('HSET', rows, '#seq', seq, '#mark', mark, '#news', told, '#beat ' .. ask.line, ask.beat)
return {'ok', cursor, mark, told, behind and 1 or 0, missed and 1 or 0, absent and 1 or 0, values, members, heard, audits, purged}
