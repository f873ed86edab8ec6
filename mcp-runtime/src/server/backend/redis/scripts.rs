//! The operations on a record. Each takes the record's key and then that of the index.
//!
//! A store at `maxmemory` refuses a script only if its first write could take more memory. So
//! `CREATE` begins with such a write, and the scripts that running tasks need begin with a removal.
//! The flag `allow-oom` would say the same, but Redis 6 does not know it.

use std::sync::LazyLock;

use redis::Script;

fn script(body: &str) -> Script {
    let prelude = "local time = redis.call('TIME')
        local now = time[1] * 1000 + math.floor(time[2] / 1000)
        local function forget_expired() redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now) end";
    Script::new(&format!("{prelude}\n{body}"))
}

pub(super) static CREATE: LazyLock<Script> = LazyLock::new(|| {
    script(
        "local id, text, lifetime, lease, most = unpack(ARGV)
        if redis.call('ZCOUNT', KEYS[2], now + 1, '+inf') >= tonumber(most) then return 0 end
        redis.call('HSET', KEYS[1], 'text', text, 'version', 0, 'lease', now + lease)
        redis.call('PEXPIRE', KEYS[1], lifetime)
        forget_expired()
        redis.call('ZADD', KEYS[2], now + lifetime, id)
        if redis.call('PTTL', KEYS[2]) < tonumber(lifetime) then
            redis.call('PEXPIRE', KEYS[2], lifetime)
        end
        return 1",
    )
});

pub(super) static READ: LazyLock<Script> = LazyLock::new(|| {
    script(
        "local text, version, lease = unpack(redis.call('HMGET', KEYS[1], 'text', 'version', 'lease'))
        if not text then return nil end
        return {text, version, now < tonumber(lease) and 1 or 0}",
    )
});

pub(super) static REPLACE: LazyLock<Script> = LazyLock::new(|| {
    script(
        "local version, text = unpack(ARGV)
        if redis.call('HGET', KEYS[1], 'version') ~= version then return 0 end
        forget_expired()
        redis.call('HSET', KEYS[1], 'text', text, 'version', version + 1)
        return 1",
    )
});

pub(super) static RENEW: LazyLock<Script> = LazyLock::new(|| {
    script(
        "if redis.call('EXISTS', KEYS[1]) == 1 then
            forget_expired()
            redis.call('HSET', KEYS[1], 'lease', now + ARGV[1])
        end",
    )
});
