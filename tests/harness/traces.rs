//! A stand-in for an OTLP/HTTP collector. It decodes the protobuf itself, and so shares no code
//! with the exporter.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use super::{NODE, seconds};

/// Ids are in hex, as in `traceparent`.
#[derive(Clone, Debug)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub name: String,
}

/// Listens where pods can reach it, until the process ends.
pub struct TraceReceiver {
    address: SocketAddr,
    spans: Arc<Mutex<Vec<Span>>>,
}

impl TraceReceiver {
    pub fn new() -> Self {
        let listener = TcpListener::bind((*NODE, 0)).unwrap();
        let spans = Arc::<Mutex<Vec<Span>>>::default();
        let receiver = Self {
            address: listener.local_addr().unwrap(),
            spans: Arc::clone(&spans),
        };
        thread::spawn(move || {
            for socket in listener.incoming() {
                let batch = socket
                    .and_then(|socket| receive(&socket))
                    .expect("an export failed");
                spans.lock().unwrap().extend(batch);
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn spans(&self) -> Vec<Span> {
        self.spans.lock().unwrap().clone()
    }
}

fn receive(mut socket: &TcpStream) -> io::Result<Vec<Span>> {
    socket.set_read_timeout(Some(seconds(10)))?;
    let mut reader = BufReader::new(socket);
    let lines = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let head: Vec<_> = lines.map(|line| line.to_lowercase()).collect();
    let header = |name| {
        head.iter()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_default()
    };
    assert_eq!(
        (header("post "), header("content-type: ")),
        ("/v1/traces http/1.1", "application/x-protobuf")
    );
    let mut body = vec![0; header("content-length: ").parse().unwrap()];
    reader.read_exact(&mut body)?;
    socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?;

    // The fields are resource_spans, scope_spans and spans.
    let spans = fields(&body, 1)
        .into_iter()
        .flat_map(|it| fields(it, 2))
        .flat_map(|it| fields(it, 2));
    let decode = |span| {
        let [trace, id, parent] =
            [1, 2, 4].map(|number| hex::encode(fields(span, number).concat()));
        Span {
            trace,
            id,
            parent,
            name: String::from_utf8(fields(span, 5).concat()).unwrap(),
        }
    };
    Ok(spans.map(decode).collect())
}

/// The length-delimited fields of a message that have this number.
fn fields(mut message: &[u8], number: usize) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let key = varint(&mut message);
        let length = match key & 7 {
            0 => message.iter().position(|byte| *byte < 0x80).unwrap() + 1,
            1 => 8,
            2 => varint(&mut message),
            5 => 4,
            other => panic!("protobuf has no wire type {other}"),
        };
        let value = message.split_off(..length).unwrap();
        if key == number << 3 | 2 {
            found.push(value);
        }
    }
    found
}

fn varint(bytes: &mut &[u8]) -> usize {
    let last = bytes.iter().position(|byte| *byte < 0x80).unwrap();
    bytes
        .split_off(..=last)
        .unwrap()
        .iter()
        .rev()
        .fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f))
}
