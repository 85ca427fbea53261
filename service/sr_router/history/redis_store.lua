-- The operations of `redis.py`. A script is atomic, so several front ends can share one store.
-- `nodes` is a hash with the fields data:ID, parent:ID, children:ID and, for a leaf, quota:ID.
-- `expiry` sorts leaves by expiry time, and `usage` sorts quotas by bytes. Each quota has a set of its leaves by age.
local nodes, expiry, usage = KEYS[1], KEYS[2], KEYS[3]
local operation, leaf_id, node_overhead = ARGV[1], ARGV[2], tonumber(ARGV[3])

local clock = redis.call('TIME')
local now_ms = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function get_leaves_key(quota)
    return usage .. ':' .. quota
end

local function get_field(field)
    return redis.call('HGET', nodes, field)
end

local function add_bytes(quota, byte_count)
    redis.call('HINCRBY', nodes, 'total_bytes', byte_count)
    if tonumber(redis.call('ZINCRBY', usage, byte_count, quota)) <= 0 then
        redis.call('ZREM', usage, quota)
    end
end

local function remove_leaf(id)
    redis.call('ZREM', expiry, id)
    local quota = get_field('quota:' .. id)
    if not quota then
        return
    end
    redis.call('ZREM', get_leaves_key(quota), id)
    repeat
        local parent_id = get_field('parent:' .. id)
        add_bytes(quota, -redis.call('HSTRLEN', nodes, 'data:' .. id) - node_overhead)
        redis.call('HDEL', nodes, 'data:' .. id, 'parent:' .. id, 'children:' .. id, 'quota:' .. id)
        id = parent_id
    until not id or redis.call('HINCRBY', nodes, 'children:' .. id, -1) > 0
end

-- Each call removes a member of a set, so eviction ends even if Redis itself has evicted one of the keys.
local function evict_oldest(quota)
    local oldest_id = redis.call('ZPOPMIN', get_leaves_key(quota))[1]
    if oldest_id then
        remove_leaf(oldest_id)
    else
        redis.call('ZREM', usage, quota)
    end
end

local function get_path()
    local path, id = {}, leaf_id
    while id do
        path[#path + 1] = get_field('data:' .. id) or nil
        id = get_field('parent:' .. id)
    end
    return path
end

-- The arguments from `first_index` on are each node's id and data, from the leaf to the root.
local function insert_path(quota, first_index)
    for index = first_index, #ARGV, 2 do
        local id, data, parent_id = ARGV[index], ARGV[index + 1], ARGV[index + 2]
        redis.call('HSET', nodes, 'data:' .. id, data)
        add_bytes(quota, #data + node_overhead)
        if parent_id then
            redis.call('HSET', nodes, 'parent:' .. id, parent_id)
            if redis.call('HINCRBY', nodes, 'children:' .. parent_id, 1) > 1 then
                return -- An inner node exists exactly while it has children.
            end
        end
    end
end

local function put_path()
    local quota, ttl_ms = ARGV[4], tonumber(ARGV[5])
    local max_responses, max_bytes, max_total_bytes = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
    local leaves = get_leaves_key(quota)

    remove_leaf(leaf_id)
    insert_path(quota, 9)
    redis.call('HSET', nodes, 'quota:' .. leaf_id, quota)
    redis.call('ZADD', leaves, redis.call('HINCRBY', nodes, 'sequence', 1), leaf_id)
    redis.call('ZADD', expiry, now_ms + ttl_ms, leaf_id)
    for _, key in ipairs({ nodes, expiry, usage, leaves }) do
        if redis.call('PTTL', key) < ttl_ms then
            redis.call('PEXPIRE', key, ARGV[5])
        end
    end

    local function is_over_quota()
        local count = redis.call('ZCARD', leaves)
        return count > 1 and (count > max_responses or tonumber(redis.call('ZSCORE', usage, quota) or 0) > max_bytes)
    end

    while is_over_quota() do
        evict_oldest(quota)
    end
    while tonumber(get_field('total_bytes')) > max_total_bytes do
        local largest = redis.call('ZRANGE', usage, -1, -1)[1]
        if not largest or (largest == quota and redis.call('ZCARD', leaves) == 1) then
            return
        end
        evict_oldest(largest)
    end
end

for _, id in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', now_ms)) do
    remove_leaf(id)
end
if operation == 'get' then
    return get_path()
elseif operation == 'put' then
    put_path()
else
    remove_leaf(leaf_id)
end
