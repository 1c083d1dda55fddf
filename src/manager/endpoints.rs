//! `/healthz`, `/readyz`, `/metrics` and `/debug`.

use std::{collections::BTreeMap, convert::Infallible, future::ready, time::Duration};

use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet, time::timeout};

use crate::{
    Env,
    runtime::{
        printable::Printable,
        tasks::{TaskError, Tasks},
        turns::live_tasks,
    },
    telemetry::{metrics::float, probe::Check},
};

const MAX_CONNECTIONS: usize = 256;
/// One connection serves one request, and has this long for it.
const PATIENCE: Duration = Duration::from_secs(5);
const TEXT: &str = "text/plain; charset=utf-8";

pub(super) async fn serve(listener: TcpListener, env: Env, tasks: Tasks, debug: bool) -> Result<(), TaskError> {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        let stream = match accepted {
            Ok((stream, _)) if connections.len() < MAX_CONNECTIONS => stream,
            Ok(_) => continue,
            // Out of file descriptors, most likely. Trying again at once would spin.
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                tokio::time::sleep(PATIENCE).await;
                continue;
            }
        };
        env.metrics().gauge("kubeloop_tasks", "Live tasks", &[]).set(float(live_tasks()));
        let (env, tasks) = (env.clone(), tasks.clone());
        let service = service_fn(move |request: Request<_>| {
            ready(Ok::<_, Infallible>(answer(&request.map(drop), &env, &tasks, debug)))
        });
        connections.spawn(timeout(
            PATIENCE,
            http1::Builder::new().keep_alive(false).half_close(true).serve_connection(TokioIo::new(stream), service),
        ));
    }
}

fn answer(request: &Request<()>, env: &Env, tasks: &Tasks, debug: bool) -> Response<String> {
    let verbose =
        form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).any(|(key, _)| key == "verbose");
    let alive = || Check::new("tasks", tasks.failure().map_or(Ok(()), |failure| Err(failure.to_string())));
    let (status, content_type, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".into())
        }
        "/healthz" => checks([alive()], verbose),
        "/readyz" => {
            checks([alive()].into_iter().chain(env.probes.all().iter().filter_map(|probe| probe.readiness())), verbose)
        }
        "/metrics" => {
            (StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", env.render_metrics())
        }
        "/debug" if debug => {
            let mut sections = BTreeMap::<_, Vec<_>>::new();
            for (section, state) in env.probes.all().iter().filter_map(|probe| probe.debug()) {
                sections.entry(section).or_default().push(state);
            }
            (StatusCode::OK, "application/json", format!("{:#}\n", serde_json::json!(sections)))
        }
        "/debug" => (StatusCode::NOT_FOUND, TEXT, "/debug is not enabled\n".into()),
        _ => match env.probes.all().iter().find_map(|probe| probe.page(request)) {
            Some(mut page) => {
                // So that a name from the cluster cannot pass for HTML.
                page.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(TEXT));
                page.headers_mut().insert("x-content-type-options", HeaderValue::from_static("nosniff"));
                return page;
            }
            None => (StatusCode::NOT_FOUND, TEXT, "try /healthz, /readyz or /metrics\n".into()),
        },
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    response.header("x-content-type-options", "nosniff").body(body).expect("the headers are constants")
}

/// In the form of the API server's own checks, but with the causes.
fn checks(all: impl IntoIterator<Item = Check>, verbose: bool) -> (StatusCode, &'static str, String) {
    let (mut lines, mut passed) = (Vec::new(), true);
    for Check { name, verdict, remark } in all {
        let line = match (&verdict, remark) {
            (Ok(()), None) => format!("[+]{name} ok"),
            (Ok(()), Some(remark)) => format!("[+]{name} ok, but {remark}"),
            (Err(cause), _) => format!("[-]{name} failed: {}", cause.replace('\n', " ")),
        };
        passed &= verdict.is_ok();
        if verbose || verdict.is_err() {
            lines.push(Printable(&line).to_string());
        }
    }
    lines.push(if passed { "ok\n" } else { "failed\n" }.into());
    (if passed { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, TEXT, lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::{
        client::tests::script::{Script, widgets},
        manager::Manager,
        workqueue::default_controller_rate_limiter,
    };

    #[tokio::test(start_paused = true)]
    async fn a_controller_is_not_ready_while_it_waits_for_an_informer_that_nobody_has_started() {
        let (_script, client) = Script::connect();
        let probes = client.env().probes.clone();
        let manager = Manager::new(client).controller("c", |context| async move {
            let (informer, scope) = (context.informer(&widgets(context.client())), context.scope());
            scope.enqueue(&informer, &scope.queue("q", default_controller_rate_limiter()), |event| [event.key()])?;
            scope.ready().await;
            Ok(())
        });
        let check = async {
            tokio::time::sleep(Duration::from_secs(60)).await;
            let own = probes.all().iter().filter_map(|probe| probe.readiness()).find(|it| it.name == "controller c");
            assert_eq!(own.unwrap().verdict, Err("starting".into()));
        };
        manager.run(check).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn an_informer_that_nobody_has_started_is_named_though_its_controller_was_ready_before() {
        let (_script, client) = Script::connect();
        let probes = client.env().probes.clone();
        let manager = Manager::new(client).controller("c", |context| async move {
            context.ready().await;
            let (scope, queue) = (context.scope(), context.queue("q", default_controller_rate_limiter()));
            context.enqueue(&scope.informer(&widgets(context.client())), &queue, |event| [event.key()])?;
            context.ready().await;
            Ok(())
        });
        let check = async {
            tokio::time::sleep(Duration::from_secs(60)).await;
            let failed = probes.all().iter().filter_map(|probe| probe.readiness()).find_map(|it| it.verdict.err());
            assert!(failed.unwrap().contains("nobody has started it"));
        };
        manager.run(check).await.unwrap();
    }

    #[tokio::test]
    async fn a_probe_is_answered_after_a_burst_of_connections_has_ended() {
        use tokio::{
            io::{AsyncReadExt, AsyncWriteExt},
            net::{TcpListener, TcpStream},
        };

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(super::serve(listener, crate::Env::new(), super::Tasks::new(), false));
        let ask = async |mut stream: TcpStream| {
            let mut answer = String::new();
            _ = stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n").await;
            _ = stream.read_to_string(&mut answer).await;
            answer
        };
        let mut burst = Vec::new();
        for _ in 0..super::MAX_CONNECTIONS {
            burst.push(TcpStream::connect(address).await.unwrap());
        }
        // They are accepted in their order, so none ends before all have been.
        for stream in burst.into_iter().rev() {
            ask(stream).await;
        }
        assert!(ask(TcpStream::connect(address).await.unwrap()).await.starts_with("HTTP/1.1 200"));
    }
}
