//! A connection to a pod or to another router. hyper owns it, and the call that uses it can still
//! adjust it.

use std::{
    io::{self, IoSlice},
    net::{Shutdown, SocketAddr},
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::{TcpSocket, TcpStream},
};

/// What the kernel queues for a peer that takes nothing, in place of megabytes. It does not limit
/// what is in flight.
pub const UNSENT_BYTES: u32 = 32 << 10;
/// A reply's buffers hold about five reads. Both sizes are just short of those at which hyper
/// doubles its buffer.
const SMALL_READ: u64 = 16_000;
const LARGE_READ: u64 = 128_000;
/// Left to itself the kernel grows a receive buffer to megabytes, and the pod's send buffer
/// follows. It doubles these.
const SMALL_RECEIVE_BUFFER: u32 = 48 << 10;
const LARGE_RECEIVE_BUFFER: u32 = 1 << 20;

pub struct Socket(Arc<Mutex<State>>);

struct State {
    stream: TcpStream,
    read_limit: u64,
}

/// It does not keep the connection open. A connection that has closed needs no adjusting, so
/// nothing here fails.
#[derive(Clone)]
pub struct Controls(Weak<Mutex<State>>);

impl Socket {
    pub async fn connect(address: SocketAddr) -> io::Result<(Self, Controls)> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        // The largest window is settled as it connects.
        socket.set_recv_buffer_size(LARGE_RECEIVE_BUFFER)?;
        let stream = socket.connect(address).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_recv_buffer_size(SMALL_RECEIVE_BUFFER as usize)?;
        // Sandboxed kernels may lack the option, and calls work without it.
        let _ = SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES);
        let state = Arc::new(Mutex::new(State {
            stream,
            read_limit: SMALL_READ,
        }));
        let controls = Controls(Arc::downgrade(&state));
        Ok((Self(state), controls))
    }
}

impl Controls {
    fn with(&self, adjust: impl FnOnce(&mut State)) {
        if let Some(state) = self.0.upgrade() {
            adjust(&mut state.lock());
        }
    }

    fn shut_down(&self, how: Shutdown) {
        self.with(|state| {
            let _ = SockRef::from(&state.stream).shutdown(how);
        });
    }

    /// Says that nothing more will be sent.
    pub fn half_close(&self) {
        self.shut_down(Shutdown::Write);
    }

    /// hyper would keep a dropped connection, and its buffers, until the peer had read them.
    pub fn close(&self) {
        self.shut_down(Shutdown::Both);
    }

    pub fn use_large_buffers(&self, large: bool) {
        let read = if large { LARGE_READ } else { SMALL_READ };
        let buffer = if large {
            LARGE_RECEIVE_BUFFER
        } else {
            SMALL_RECEIVE_BUFFER
        };
        self.with(|state| {
            state.read_limit = read;
            let _ = SockRef::from(&state.stream).set_recv_buffer_size(buffer as usize);
        });
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let State { stream, read_limit } = &mut *self.0.lock();
        Pin::new(&mut stream.take(*read_limit)).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // `writev` takes a longer way through the kernel than `send`.
        match data {
            [only] => self.poll_write(cx, only),
            _ => Pin::new(&mut self.0.lock().stream).poll_write_vectored(cx, data),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)
    }
}
