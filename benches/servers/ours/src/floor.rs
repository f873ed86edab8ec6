//! The least that a server can do for a call of `add`: parse it with serde_json, and reply.

use std::io::{BufRead, BufReader, BufWriter, Write};

use serde::Deserialize;

#[derive(Deserialize)]
struct Request {
    id: u64,
    params: Params,
}

#[derive(Deserialize)]
struct Params {
    arguments: Arguments,
}

#[derive(Deserialize)]
struct Arguments {
    a: i64,
    b: i64,
}

fn main() -> std::io::Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, std::io::stdin().lock());
    let (mut output, mut line) =
        (BufWriter::with_capacity(64 << 10, std::io::stdout().lock()), String::new());
    while input.read_line(&mut line)? > 0 {
        let Request { id, params: Params { arguments: Arguments { a, b } } } =
            serde_json::from_str(&line)?;
        let content = format_args!(r#"[{{"type":"text","text":"{}"}}]"#, a + b);
        writeln!(output, r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":{content}}}}}"#)?;
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}
