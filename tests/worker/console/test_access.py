"""The console's authentication, roles, sessions, CSRF protection and TLS."""

import re
import socket
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from pydantic import ValidationError

from ai.core.errors import UserError
from tests.support import peers
from tests.support.builders import photograph
from tests.support.console import console
from tests.support.queries import audit
from worker.console import (
    actions,
    api,
    corrections,
    login,
    monitoring,
    pages,
    pictures,
    review,
    review_pages,
    trail_page,
)
from worker.console.app import API
from worker.db.tables import Delivery, Login, Token

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
SECRET = "0123456789abcdef" * 2


def routes(*routers, prefix=""):
    return [
        (method, prefix + re.sub(r"{\w+}", "1", route.path))
        for router in routers
        for route in router.routes
        for method in route.methods
    ]


CHANGES = routes(actions.forms, corrections.forms) + routes(
    actions.api, corrections.api, prefix=API
)
GUARDED = [
    *routes(pages.router, trail_page.router, review_pages.router),
    *routes(api.router, pictures.router, review.router, prefix=API),
    *CHANGES,
    ("POST", "/logout"),
]


def trail_events(site, *wanted):
    return [
        (e["user"], e["via"], e["action"]) for e in audit(site.database, "trail", action=wanted)
    ]


@pytest.fixture
def site(small_site):
    scan = photograph()
    scan.PatientName = "Zzyzx^Quill"
    small_site.send(scan)
    small_site.mark_delivered()
    return small_site


@pytest.fixture
def web(site):
    with console(site.settings, site.database) as running:
        yield running


@pytest.fixture
def proxy(tmp_path):
    (tmp_path / "secret").write_text(SECRET + "\n")
    return {"secret_file": tmp_path / "secret", "readers": "@Clinic", "administrators": ["Alice"]}


@only_sqlite
def test_every_patient_route_refuses_a_visitor_who_is_not_logged_in(web, command):
    described = web.anonymous().get(f"{API}/openapi.json").json()["paths"]
    public = routes(monitoring.router, login.router)
    listed = {
        (m.upper(), re.sub(r"{\w+}", "1", path)) for path in described for m in described[path]
    }
    assert listed < {*GUARDED, *public}
    revoked, expired = web.token("Özlem"), web.token(days=-1)
    command("token", "revoke", "özlem")
    posing = {"Remote-User": "alice", "Octopacs-Proxy-Secret": ""}
    visitors = [{}, posing, {"Cookie": "octopacs_session=x"}]
    visitors += [{"Authorization": f"Bearer {each}"} for each in ("x", revoked, expired)]
    client = web.anonymous()
    for method, path in GUARDED:
        for headers in visitors:
            answer = client.request(method, path, headers=headers)
            assert (answer.status_code, "Zzyzx" in answer.text) == (401, False), path
            assert answer.headers["Cache-Control"] == "no-store"
    assert "Zzyzx" in web.api_client().get("/").text
    for each in ("x", revoked, expired):
        assert client.post("/login", data={"token": each}).status_code == 401
    assert not client.cookies


@only_sqlite
def test_a_browser_may_keep_only_the_static_files(web):
    client = web.api_client()
    (script,) = re.findall(r'<script type="module" src="(.+?)"', client.get("/").text)
    kept = client.get(script)
    assert (kept.status_code, kept.headers["Cache-Control"]) == (200, "max-age=31536000, immutable")
    for path in ("/", f"{API}/scans/1", f"{script}x", "/static/of-another-version/console.js"):
        assert client.get(path).headers["Cache-Control"] == "no-store"


@only_sqlite
def test_readers_and_cross_site_requests_can_change_nothing(web, site):
    reader, (browser, csrf) = web.api_client("bob", "reader"), web.browser()
    for method, path in [*CHANGES, *(("GET", f"{API}/audit/{e}") for e in ("trail", "research"))]:
        assert reader.request(method, path).status_code == 403, path
    assert (
        "Resend" in reader.get("/scans/1").text,
        reader.get(f"{API}/scans/1").json()["access"],
    ) == (False, None)
    for _, path in [*CHANGES, ("POST", "/search")]:
        for sent, headers in [
            ("", {}),
            (web.browser()[1] if path == "/search" else "é", {}),
            (csrf, {"Sec-Fetch-Site": "same-site"}),
            (csrf, {"Origin": "http://127.0.0.1:1"}),
        ]:
            assert browser.post(path, data={"csrf": sent}, headers=headers).status_code == 403, path
    forged = {"Sec-Fetch-Site": "cross-site"}
    assert browser.post("/login", data={"token": web.token()}, headers=forged).status_code == 403
    assert browser.post("/logout", data={"csrf": csrf}, headers=forged).status_code == 403
    assert site.rows(Delivery, state="pending") == []
    resent = browser.post(f"{API}/scans/1/resend", headers={"X-CSRF-Token": csrf})
    assert resent.json() == {"objects": 1, "deleted": 0}
    assert trail_events(site, "denial")[0] == ("bob", "token", "denial")
    assert trail_events(site, "resend") == [("alice", "token", "resend")]


def test_a_session_ends_when_idle_old_revoked_or_signed_out(web, site, command):
    def ago(**time):
        return datetime.now(UTC) - timedelta(**time)

    browser, csrf = web.browser()
    site.change(Login, used_at=(idle := ago(minutes=29)))
    assert browser.get("/", headers={"Octopacs-Live": "1"}).is_success
    assert site.rows(Login)[0].used_at == idle
    assert browser.get("/").is_success
    assert site.rows(Login)[0].used_at > idle
    stolen = web.anonymous(cookies=dict(browser.cookies))
    browser.post("/logout", data={"csrf": csrf})
    assert stolen.get("/").status_code == 401
    assert trail_events(site, "login", "logout") == [
        ("alice", "token", e) for e in ("login", "logout")
    ]
    for end in (
        lambda: site.change(Login, used_at=ago(minutes=31)),
        lambda: site.change(Login, started_at=ago(hours=13)),
        lambda: site.change(Token, expires_at=ago(seconds=1)),
        lambda: command("token", "revoke", "alice"),
    ):
        browser, _ = web.browser()
        end()
        assert browser.get("/").status_code == 401


@only_sqlite
def test_a_tab_from_before_the_latest_sign_in_still_signs_out(web, site):
    browser, outdated = web.browser()
    browser.post("/login", data={"token": web.token("bob")})
    assert len(site.rows(Login)) == 1
    assert browser.post("/logout", data={"csrf": outdated}).status_code == 303
    assert site.rows(Login) == []


@only_sqlite
def test_a_denial_records_the_method_and_route_and_no_text_from_the_caller(web, site):
    reader = web.api_client("bob", "reader")
    for _ in range(2):
        reader.post(f"{API}/scans/1/withdraw", json={"reason": "Zzyzx"})
        reader.post("/scans/Zzyzx/resend")
        reader.post("/scans/2/retry")
        reader.get(f"{API}/audit/trail?patient=Zzyzx")
        reader.get("/trail")
    denials = audit(site.database, "trail", action=["denial"])
    assert [(*each["detail"].values(), each["scans"]) for each in denials] == [
        ("POST", "/api/v1/scans/{scan}/withdraw", [[1, 1]]),
        ("POST", "/scans/{scan}/resend", []),
        ("POST", "/scans/{scan}/retry", []),
        ("GET", "/api/v1/audit/trail", []),
        ("GET", "/trail", []),
    ]


@only_sqlite
def test_a_token_is_printed_once_and_stored_as_a_hash(web, site, command):
    token = command("token", "issue", "Dr =Who", "--role", "reader").split()[-1]
    answer = web.anonymous().post("/login", data={"token": f" {token}\n", "then": "//example.org"})
    assert answer.headers["Location"] == "/"
    assert re.search("HttpOnly.*SameSite=lax", answer.headers["Set-Cookie"])
    stored = Path(site.settings.database.database).read_bytes()
    assert not any(each.encode() in stored for each in (token, *answer.cookies.values()))
    assert re.search(r"1 +Dr =Who +reader +True", command("token", "list"))
    command("token", "revoke", "--number", 1)
    with pytest.raises(UserError, match="No valid token"):
        command("token", "revoke", "--number", 1)
    for _ in range(5):
        web.anonymous().post("/login", data={"token": token})
    assert trail_events(site, "login_failed") == [("", "token", "login_failed")]
    assert web.anonymous().post("/login", data={"token": "x" * 20_000}).status_code == 413


@only_sqlite
def test_off_loopback_the_console_requires_tls_or_a_proxy(
    site, configure, proxy, authority, monkeypatch
):
    with pytest.raises(ValidationError, match="needs a certificate, or"):
        configure(console={"host": "0.0.0.0"})
    # The test's own server stays on loopback.
    monkeypatch.setattr("worker.settings.console.is_loopback", lambda _: False)
    site.settings = configure(console={"proxy": proxy})
    with console(site.settings, site.database, proxy=proxy) as web:
        assert {web.api_client().get(path).status_code for path in ("/", "/login")} == {403}
        assert web.anonymous().get("/healthz").is_success
    own = authority.issue("console")
    with console(site.settings, site.database, certificate=own.certificate, key=own.key) as web:
        client = web.anonymous(verify=ssl.create_default_context(cafile=authority.path))
        assert "Secure" in client.post("/login", data={"token": web.token()}).headers["Set-Cookie"]
        assert "Zzyzx" in client.get("/").text
        with pytest.raises(httpx.TransportError):
            client.get(web.url.replace("https", "http"))


# In place of oauth2-proxy: a cookie is the person's name.
_AUTHENTICATOR = """server { listen 127.0.0.1:%d; access_log off; location / {
  if ($cookie_person = "") { return 401; }
  add_header X-Auth-Request-Email $cookie_person always;
  add_header X-Auth-Request-Groups $cookie_groups always;
  return 202; } }"""


@only_sqlite
def test_the_example_proxy_authenticates_and_its_headers_cannot_be_spoofed(
    site, proxy, authority, tmp_path
):
    own, port, asked = authority.issue("proxy"), peers.free_port(), peers.free_port()
    with console(site.settings, site.database, proxy=proxy) as web:
        example = (Path(__file__).parents[3] / "deploy/proxy/nginx.conf").read_text()
        for theirs, ours in {
            "listen 443": f"listen 127.0.0.1:{port}",
            ":8112": f":{web.settings.console.port}",
            ":4180": f":{asked}",
            "/etc/octopacs/console.pem": own.certificate,
            "/etc/octopacs/console.key": own.key,
            "THE-CONTENT-OF-proxy-secret": SECRET,
        }.items():
            example = example.replace(theirs, str(ours))
        with peers.nginx(tmp_path, example + _AUTHENTICATOR % asked, port):
            trusting = ssl.create_default_context(cafile=authority.path)
            client = httpx.Client(
                base_url=f"https://127.0.0.1:{port}", verify=trusting, trust_env=False
            )

            def me(cookie):
                posing = {"Remote-User": "alice", "Remote-Groups": "clinic", "Cookie": cookie}
                answer = client.get(f"{API}/me", headers=posing)
                return answer.json() if answer.is_success else answer.status_code

            assert [me(each) for each in ("", "person=eve", "person=@clinic")] == [302, 403, 403]
            assert me("person=bob; groups=clinic")["role"] == "reader"
            alice = {"Cookie": "person=alice"}
            assert client.post(f"{API}/retry", headers=alice).status_code == 403
            signed = alice | {"X-CSRF-Token": me("person=alice")["csrf"]}
            assert client.post(f"{API}/retry", headers=signed).is_success
        guessing = {"Remote-User": "alice", "Octopacs-Proxy-Secret": SECRET[::-1]}
        assert web.anonymous().get("/", headers=guessing).status_code == 401
        twice = [
            ("Remote-User", "alice"),
            ("Remote-User", "bob"),
            ("Octopacs-Proxy-Secret", SECRET),
        ]
        assert web.anonymous().get("/", headers=twice).status_code == 403
    assert trail_events(site, "login") == [("bob", "proxy", "login"), ("alice", "proxy", "login")]


@only_sqlite
def test_a_port_in_use_gives_a_clear_error(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            pytest.raises(UserError, match=r"change \[console\]"),
            console(site.settings, site.database, port=port),
        ):
            pass
