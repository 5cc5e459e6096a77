//! The agent's socket. A thread of its own reads commands and passes them to the main reactor.

use std::cell::OnceCell;
use std::os::unix::net;
use std::rc::Rc;
use std::sync::Arc;
use std::{fs, io, thread};

use davit_sidecar_protocol::{
    COMMAND_SOCKET, ChunkCommand, Command, CommandError, Hello, PROTOCOL_VERSION, Reply, Response,
};
use davit_spdk::reactor;
use davit_types::chunks::CHUNK_SIZE;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::node::Node;

const MAX_COMMAND_LENGTH: u64 = 4 << 20;

thread_local! {
    /// Set on the main reactor.
    static NODE: OnceCell<Rc<Node>> = const { OnceCell::new() };
}

/// What can be answered without a reactor.
struct Server {
    hello: Hello,
    generation: watch::Receiver<u64>,
}

/// Connections wait in the socket's queue while SPDK starts. The caller holds the folder's lock, so
/// a socket that is there is stale.
pub fn bind() -> io::Result<net::UnixListener> {
    let _absent = fs::remove_file(COMMAND_SOCKET);
    let listener = net::UnixListener::bind(COMMAND_SOCKET)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Called on the main reactor.
pub fn serve(listener: net::UnixListener, node: Rc<Node>, runtime: Runtime) -> io::Result<()> {
    let hello = Hello {
        protocol: PROTOCOL_VERSION,
        drive_format: Some(davit_format::DRIVE_FORMAT),
        peer_protocol: Some(crate::peers::peer_protocol()),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        launch: node.launch.clone(),
    };
    let server = Arc::new(Server {
        hello,
        generation: node.generation.subscribe(),
    });
    NODE.with(|cell| drop(cell.set(node)));
    let work = move || {
        reactor::leave_reactor_cpus();
        let Err(error) = runtime.block_on(accept(listener, server));
        tracing::error!("cannot accept commands any more: {error}");
        davit_spdk::exit(1);
    };
    thread::Builder::new()
        .name("control".to_owned())
        .spawn(work)
        .map(drop)
}

async fn accept(
    listener: net::UnixListener,
    server: Arc<Server>,
) -> io::Result<std::convert::Infallible> {
    let listener = UnixListener::from_std(listener)?;
    let mut terminate = signal(SignalKind::terminate())?;
    loop {
        tokio::select! {
            connection = listener.accept() => match connection {
                Ok((stream, _)) => drop(tokio::spawn(serve_connection(stream, Arc::clone(&server)))),
                // Out of descriptors, most likely. That is no reason to stop serving volumes.
                Err(_) => thread::sleep(std::time::Duration::from_millis(10)),
            },
            _ = terminate.recv() => {
                let _done = run_on_main_reactor(Command::Shutdown, &mut Vec::new()).await;
                davit_spdk::exit(0);
            }
        }
    }
}

async fn serve_connection(mut stream: UnixStream, server: Arc<Server>) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut reader = BufReader::new(reader).take(MAX_COMMAND_LENGTH);
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).await?;
    let command = serde_json::from_slice(&line);
    let last = matches!(command, Ok(Command::Shutdown));
    let mut payload = Vec::new();
    if let Ok(Command::Chunks(ChunkCommand::Write { .. })) = command {
        payload.resize(CHUNK_SIZE, 0);
        reader.read_exact(&mut payload).await?;
    }
    let reply = match command {
        Err(error) => Err(CommandError::Malformed(error.to_string())),
        Ok(Command::Hello) => Ok(Response::Hello(server.hello.clone())),
        Ok(Command::Watch { seen }) => {
            let mut generation = server.generation.clone();
            tokio::select! {
                _ = generation.wait_for(|now| *now != seen) => {}
                _hung_up = reader.read_u8() => return Ok(()),
            }
            run_on_main_reactor(Command::Status, &mut payload).await
        }
        Ok(command) => run_on_main_reactor(command, &mut payload).await,
    };
    let mut line = serde_json::to_vec(&reply)?;
    line.push(b'\n');
    let sent = writer.write_all(&line).await;
    if last {
        davit_spdk::exit(0);
    }
    sent?;
    writer.write_all(&payload).await
}

async fn run_on_main_reactor(command: Command, payload: &mut Vec<u8>) -> Reply {
    let stopped = || CommandError::Failed("the main reactor is not running".to_owned());
    let mut bytes = std::mem::take(payload);
    let work = async move || {
        let node = NODE.with(|node| node.get().cloned())?;
        Some((node.handle(command, &mut bytes).await, bytes))
    };
    let main = reactor::all().first().ok_or_else(stopped)?;
    let reply;
    (reply, *payload) = main.run(work).await.ok().flatten().ok_or_else(stopped)?;
    reply
}
