//! A proxy between the guard and the API server, for the faults that a healthy one will not show.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::json;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::watch,
};

use crate::harness::{ADMIN, Cluster, Guard, tls::Dialer};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// Each request takes 20 ms longer.
    Slow,
    /// Connections stay open, and nothing ever comes through them again.
    Hang,
    /// Watches open, and show nothing.
    SilentWatches,
    Status(u16),
    /// The page that an ingress serves, which says nothing about any object.
    PlainNotFound,
    /// Reads work, but watches end in the API server's "too old" event and lists fail.
    ExpiredWatches,
}

pub struct Proxy {
    fault: watch::Sender<Fault>,
    requests: Arc<Mutex<Vec<String>>>,
    _runtime: Runtime,
}

impl Proxy {
    /// A registered guard that reaches the cluster through a new proxy.
    pub fn with_guard(cluster: &Cluster) -> (Self, Guard) {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        cluster.write_kubeconfig("proxied", &address, &json!({"token": cluster.token(ADMIN)}));
        let (fault, requests) = (watch::Sender::new(Fault::None), Arc::default());
        let (dialer, port, faults, log) =
            (Dialer::new(cluster), cluster.port, fault.clone(), Arc::clone(&requests));
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, dialer.clone(), port, faults.subscribe(), Arc::clone(&log)));
            }
        });
        let guard = Guard::replica(cluster, "--kubeconfig proxied.kubeconfig");
        guard.register(cluster, "");
        (Self { fault, requests, _runtime: runtime }, guard)
    }

    pub fn set(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }

    pub fn count(&self, words: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|line| line.contains(words)).count()
    }
}

async fn relay(
    mut client: TcpStream,
    dialer: Dialer,
    port: u16,
    mut faults: watch::Receiver<Fault>,
    log: Arc<Mutex<Vec<String>>>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut server = dialer.connect(port).await?;
    let (mut up, mut down, mut is_watch) = (vec![0; 65_536], vec![0; 65_536], false);
    loop {
        tokio::select! {
            length = client.read(&mut up) => {
                let bytes = &up[..length?];
                let Some(line) = String::from_utf8_lossy(bytes).lines().next().map(str::to_owned) else { return Ok(()) };
                is_watch = line.contains("watch=true");
                let fault = *faults.borrow();
                let answer = answer(fault, &line);
                log.lock().unwrap().push(line);
                match (fault, answer) {
                    (_, Some(answer)) => return client.write_all(answer.as_bytes()).await,
                    (Fault::Hang, _) => return std::future::pending().await,
                    (Fault::Slow, _) => tokio::time::sleep(Duration::from_millis(20)).await,
                    _ => {}
                }
                server.write_all(bytes).await?;
            }
            length = server.read(&mut down) => match length? {
                0 => return Ok(()),
                length if is_watch && *faults.borrow() == Fault::SilentWatches => {
                    let header = down[..length].windows(4).position(|bytes| bytes == b"\r\n\r\n");
                    client.write_all(&down[..header.map_or(0, |end| end + 4)]).await?;
                    return std::future::pending().await;
                }
                length => client.write_all(&down[..length]).await?,
            },
            Ok(()) = faults.changed(), if is_watch => {
                let fault = *faults.borrow();
                match fault {
                    Fault::None | Fault::Slow => {}
                    Fault::Hang | Fault::SilentWatches => return std::future::pending().await,
                    _ => return Ok(()),
                }
            }
        }
    }
}

fn answer(fault: Fault, request_line: &str) -> Option<String> {
    let status =
        |code: u16| json!({"kind": "Status", "status": "Failure", "code": code, "message": "injected"});
    let (code, body) = match fault {
        Fault::Status(code) => (code, status(code).to_string()),
        Fault::PlainNotFound => (404, "<html>no such backend</html>".to_owned()),
        Fault::ExpiredWatches if request_line.contains("watch=true") => {
            (200, format!("{}\n", json!({"type": "ERROR", "object": status(410)})))
        }
        Fault::ExpiredWatches if request_line.contains("limit=") => (410, status(410).to_string()),
        _ => return None,
    };
    Some(format!(
        "HTTP/1.1 {code} Injected\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    ))
}
