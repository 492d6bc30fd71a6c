#!lua flags=allow-oom
-- Moves a list's first items to a hash, each under a number and with a lease, and returns them as
-- pairs. Those whose leases have run out come first. It must also work on a server that the
-- list has filled.
local list, held, leases, counter = unpack(KEYS)
local most, lease, is_serial = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3] == '1'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local ids = redis.call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', 0, most)
table.sort(ids)
local must_wait = is_serial and redis.call('ZCARD', leases) > tonumber(ARGV[4])
if #ids == 0 and not must_wait then
  for _, item in ipairs(redis.call('LRANGE', list, 0, most - 1)) do
    -- A script that fails keeps what it has written, so the item is copied before it is removed.
    local id = string.format('%016d', redis.call('INCR', counter))
    redis.call('HSET', held, id, item)
    redis.call('ZADD', leases, now + lease, id)
    redis.call('LPOP', list)
    table.insert(ids, id)
  end
end

local taken = {}
for _, id in ipairs(ids) do
  redis.call('ZADD', leases, now + lease, id)
  table.insert(taken, { id, redis.call('HGET', held, id) or '' })
end
return taken
