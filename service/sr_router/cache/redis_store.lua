-- Stores one entry for `redis.py`. A script is atomic, so the limits hold under concurrent writes.
-- `order` sorts keys for eviction, and `expiry` by expiry time. `sizes` has each key's bytes, and their total.
local order, expiry, sizes = KEYS[1], KEYS[2], KEYS[3]
local prefix, key, data, vector, score, ttl_ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local size, max_entries, max_bytes = tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9])

local clock = redis.call('TIME')
local now_ms = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function get_entry_name(entry_key)
    return prefix .. ':entry:' .. entry_key
end

local function get_vectors_name(entry_key)
    return prefix .. ':vectors:' .. string.match(entry_key, '^[^-]*') -- A key starts with its partition.
end

local function index_entry(entry_key, byte_count)
    redis.call('ZADD', expiry, now_ms + redis.call('PTTL', get_entry_name(entry_key)), entry_key)
    if redis.call('HSETNX', sizes, entry_key, byte_count) == 1 then
        redis.call('HINCRBY', sizes, 'total', byte_count)
    end
end

local function remove_entry(entry_key)
    redis.call('HINCRBY', sizes, 'total', 0 - (redis.call('HGET', sizes, entry_key) or 0))
    redis.call('HDEL', sizes, entry_key)
    redis.call('ZREM', order, entry_key)
    redis.call('ZREM', expiry, entry_key)
    redis.call('DEL', get_entry_name(entry_key))
    redis.call('VREM', get_vectors_name(entry_key), entry_key)
end

local function is_full()
    local count = redis.call('ZCARD', order)
    return count >= max_entries or (count > 0 and redis.call('HGET', sizes, 'total') + size > max_bytes)
end

-- Entries that an earlier release stored are only in `order`.
if redis.call('ZCARD', order) > redis.call('ZCARD', expiry) then
    for _, unindexed_key in ipairs(redis.call('ZDIFF', 2, order, expiry)) do
        index_entry(unindexed_key, redis.call('STRLEN', get_entry_name(unindexed_key)))
    end
end

remove_entry(key)
for _, expired_key in ipairs(redis.call('ZRANGE', expiry, '-inf', now_ms, 'BYSCORE')) do
    remove_entry(expired_key)
end
while is_full() do
    remove_entry(redis.call('ZRANGE', order, 0, 0)[1])
end

redis.call('SET', get_entry_name(key), data, 'PX', ttl_ms)
redis.call('ZADD', order, score, key)
index_entry(key, size)
if vector ~= '' then
    redis.call('VADD', get_vectors_name(key), 'FP32', vector, key, 'NOQUANT')
end
-- Each index must last as long as its last entry: NX sets a new key's expiry, and GT extends an existing one.
for _, name in ipairs({ order, expiry, sizes, get_vectors_name(key) }) do
    redis.call('PEXPIRE', name, ttl_ms, 'NX')
    redis.call('PEXPIRE', name, ttl_ms, 'GT')
end
return redis.call('ZCARD', order)
