//! What the store's user must be allowed, and how to tell an operator that it is not.

use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisError, RedisResult, Script, ServerErrorKind};

use super::names::Names;

/// `docs/deployment.md` has the same list.
const COMMANDS: &str = "+ping +select +subscribe +publish +evalsha +script|load +time +exists \
    +hget +hmget +hset +pexpire +pttl +zadd +zcount +zremrangebyscore";

/// Lists the calls that would be denied, and makes none. Redis 6 cannot tell in advance.
static DENIED: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local record, index, channel, denied = KEYS[1], KEYS[2], ARGV[1], {}
        if not redis.acl_check_cmd then return denied end
        for _, call in ipairs({
            {'subscribe', channel}, {'publish', channel, ''}, {'time'}, {'exists', record},
            {'hget', record, ''}, {'hmget', record, ''}, {'hset', record, '', ''},
            {'pexpire', record, 0}, {'pttl', index}, {'zadd', index, 0, ''},
            {'zcount', index, 0, 0}, {'zremrangebyscore', index, 0, 0}, {'script', 'load', ''},
        }) do
            if not redis.acl_check_cmd(unpack(call)) then
                table.insert(denied, call[1] .. (call[2] and ' on ' .. call[2] or ''))
            end
        end
        return denied",
    )
});

/// Finds a missing right at the start, before a script can stop halfway for lack of it.
pub(super) async fn check(commands: &mut MultiplexedConnection, names: &Names) -> RedisResult<()> {
    let mut call = DENIED.key(names.record("ID"));
    let denied: Vec<String> =
        call.key(&names.index).arg(&names.channel).invoke_async(commands).await?;
    if denied.is_empty() {
        return Ok(());
    }
    Err((ErrorKind::Server(ServerErrorKind::NoPerm), "denied", denied.join(", ")).into())
}

pub(super) fn is_denial(failure: &RedisError) -> bool {
    // A denial inside a script, or of `SELECT`, arrives without its code.
    let wordings = ["no permissions", "ACL failure", "The user executing the script"];
    let text = failure.to_string();
    failure.kind() == ErrorKind::Server(ServerErrorKind::NoPerm)
        || wordings.iter().any(|wording| text.contains(wording))
}

/// The failure, and the rights that are needed if it is a denial.
pub(super) fn describe(failure: &RedisError, names: &Names) -> String {
    let prefix = &names.prefix;
    if is_denial(failure) {
        format!("{failure}; the Redis user needs the rights `~{prefix}:* &{prefix}:* {COMMANDS}`")
    } else {
        failure.to_string()
    }
}
