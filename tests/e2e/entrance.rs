//! One address in front of replicas that come and go, as a Service is.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::SeqCst},
};

use tokio::{
    io,
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};

pub struct Entrance {
    pub url: String,
    backend: Arc<AtomicU16>,
    _runtime: Runtime,
}

impl Entrance {
    pub fn open() -> Self {
        let (runtime, backend) = (Runtime::new().unwrap(), Arc::new(AtomicU16::new(0)));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, port) = (format!("https://{}", listener.local_addr().unwrap()), Arc::clone(&backend));
        runtime.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let server = TcpStream::connect(("127.0.0.1", port.load(SeqCst)));
                tokio::spawn(async move { io::copy_bidirectional(&mut client, &mut server.await?).await });
            }
        });
        Self { url, backend, _runtime: runtime }
    }

    /// For new connections. Open ones stay where they are.
    pub fn lead_to(&self, port: u16) {
        self.backend.store(port, SeqCst);
    }
}
