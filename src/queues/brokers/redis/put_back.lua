#!lua flags=allow-oom
-- Moves the items whose leases have run out back to the head of their list, in their order.
local list, held, leases = unpack(KEYS)
local is_serial = ARGV[1] == '1'
local time = redis.call('TIME')
local ids = redis.call('ZRANGEBYSCORE', leases, '-inf', time[1] * 1000 + math.floor(time[2] / 1000))

-- Held items are taken before the list's, so the others would overtake these.
if is_serial and #ids < redis.call('ZCARD', leases) then
  return
end
table.sort(ids)
for index = #ids, 1, -1 do
  redis.call('LPUSH', list, redis.call('HGET', held, ids[index]) or '')
  redis.call('HDEL', held, ids[index])
  redis.call('ZREM', leases, ids[index])
end
