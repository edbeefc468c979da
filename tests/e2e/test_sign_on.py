"""People sign in through a real OpenID provider, and programs call the API with its tokens and the API server's.

All tests share one provider, one browser and one API process, which runs behind a prefix. There is no worker.
"""

import asyncio
import base64
import hmac
import json
import secrets
import shutil
import signal
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import urlencode

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from joserfc.jwk import RSAKey
from playwright.sync_api import expect, sync_playwright

from deadhead.base.binaries import find_binary
from deadhead.base.processes import free_port, python, wait_for
from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger.keys import PENDING_SIGN_IN
from deadhead.ledger.sessions import digest
from deadhead.sandbox.redis_server import RedisServer
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from producers.api.oidc.identity import ProviderUnavailable, Refused
from producers.api.oidc.issuers import Issuer, IssuerEntry
from producers.api.oidc.provider import (
    MAX_KEY_AGE,
    REFRESH_INTERVAL,
    UNKNOWN_KEY_FETCHES,
    UNKNOWN_KEY_INTERVAL,
    Provider,
)
from producers.api.oidc.verification import identify_bearer
from producers.api.service import Service
from producers.api.tokens import Tokens
from producers.console.sessions import sign
from tests.api import TOKEN_SUFFIX, in_a_thread
from tests.backups import all_in_redis
from tests.harness import System
from tests.oidc.provider import API_RESOURCE, CLIENT_SECRET, RealProvider, new_key

expect.set_options(timeout=30_000)

ACCOUNTS = {
    "u-1": {"email": "on-call@example.com", "email_verified": True, "groups": ["on-call"]},
    "u-2": {"email": "on-call@example.com", "email_verified": False, "groups": ["on-call"]},
    "u-3": {"email": "guest@example.com", "email_verified": True, "groups": ["guests"]},
    "u-4": {"email": "temporary@example.com", "email_verified": True, "groups": ["temporary"]},
    "u-5": {"email": "eu@example.com", "email_verified": True, "groups": ["readers", "eu"]},
}
OTHER = "another_issuer_with_a_long_name"
FORM_WITH_TYPING = "./pause?" + urlencode({"cluster": "eu", "reason": 'disk "full" & 100% + é/?#', "for": "2h"})
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""The clients speak only plain HTTP. With this, each does not load the system's certificates anew."""


class Site:
    """The API, its provider and its tokens file."""

    def __init__(self, system, plane):
        self.system = system
        self.plane = plane
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/deadhead/"
        self.provider = RealProvider(system.folder, [f"{self.url}callback-staff"], ACCOUNTS)
        self.http = self.new_client()
        self.secrets = [CLIENT_SECRET, plane.tokens["admin"]]
        """Each token, code and cookie that a test has seen. None may reach the log or Redis."""
        self.tokens_file = system.folder / "tokens.yaml"
        (system.folder / "oidc.secret").write_text(CLIENT_SECRET + "\n")
        (system.folder / "cluster.token").write_text(plane.tokens["admin"])
        cluster_files = {"caFile": str(plane.ca_file), "tokenFile": "cluster.token"}
        self.issuers = [
            {"name": "staff", "url": self.provider.url, "audience": "deadhead", "clientSecretFile": "oidc.secret"},
            {"name": "ci", "url": self.provider.url, "audience": API_RESOURCE},
            {"name": "pods", "url": plane.url, "audience": "deadhead", **cluster_files},
            {"name": OTHER, "url": self.provider.url, "audience": "other", "clientSecretFile": "oidc.secret"},
        ]
        sending = {"actions": ["pods.collect"]}
        self.grants = [
            {"issuer": "staff", "groups": ["on-call"], "can": ["read", "operate"]},
            {"issuer": "staff", "groups": ["readers"], "can": ["read"]},
            {"issuer": "staff", "groups": ["eu"], "can": ["operate"], "clusters": ["eu"]},
            {"issuer": "ci", "subjects": ["pipeline"], **sending, "clusters": ["eu"], "namespaces": ["shop"]},
            {"issuer": "ci", "subjects": ["pipe*"], **sending, "clusters": ["us"], "namespaces": ["pay"]},
            {"issuer": "pods", "subjects": ["system:serviceaccount:*:cleaner"], **sending, "clusters": ["*"]},
            {"issuer": "staff", "groups": ["temporary"], "can": ["read"]},
        ]
        self.write_tokens()

    def write_tokens(self):
        tokens = [{"name": "root", "token": "root" + TOKEN_SUFFIX, "can": ["read", "operate"]}]
        self.tokens_file.write_text(json.dumps({"tokens": tokens, "issuers": self.issuers, "grants": self.grants}))

    def new_client(self):
        """Make a client with cookies of its own, which stands for one browser."""
        return httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=NO_TLS)

    def call(self, token, path="v1/holds", body=None):
        self.secrets.append(token)
        method = "GET" if body is None else "POST"
        return self.http.request(method, path, json=body, headers={"Authorization": f"Bearer {token}"})

    def answer_for(self, client, login, next_page="./", **changes):
        """Sign in at the provider, with `changes` to its query. Return the address that it leads back to."""
        url = httpx.URL(client.get("sign-on", params={"issuer": "staff", "next": next_page}).headers["Location"])
        url = url.copy_merge_params(changes)
        with self.new_client() as at_provider:
            login_page = url.join(at_provider.get(url).headers["Location"])
            resumption = at_provider.post(login_page, data={"login": login}).headers["Location"]
            answer = httpx.URL(at_provider.get(resumption).headers["Location"])
        self.secrets += [*answer.params.get_list("code"), client.cookies["deadhead_sign_on"]]
        return answer

    def signed_in(self, login):
        client = self.new_client()
        assert client.get(self.answer_for(client, login)).status_code == 303
        self.secrets.append(client.cookies["deadhead_session"])
        return client

    def has_warning(self):
        return "an issuer's keys cannot be fetched" in self.http.get("healthz").text

    def wait_for_provider(self):
        wait_for(lambda: self.http.get("sign-on?issuer=staff").status_code == 303, "the provider to be seen")
        wait_for(lambda: not self.has_warning(), "every issuer to be seen")


@pytest.fixture(scope="module")
def site(plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sign-on")
    with RedisServer(folder / "redis") as redis, ExitStack() as stack:
        system = System(plane, redis.url, folder, stack)
        clusters = {name: {"kubeconfig": str(plane.kubeconfig)} for name in ("eu", "us")}
        system.policy(reload=True, clusters=clusters, pods={"clusters": ["*"]})
        site = Site(system, plane)
        stack.callback(site.provider.kill)

        # The API starts while the provider is down, and finds it later.
        command = python("producers", "api", "--port", site.port, "--root-path", "/deadhead")
        env = {"DEADHEAD_API_TOKENS_FILE": str(site.tokens_file), "DEADHEAD_LOG_LEVEL": "debug"}
        api = system.start("api", command, env)
        api.wait_until(lambda: "api ready" in api.output() and site.has_warning())
        assert site.call(site.provider.sign()).status_code == 503
        assert site.call("root" + TOKEN_SUFFIX).status_code == 200
        site.provider.start()
        site.wait_for_provider()

        yield site

        written = api.output() + str(all_in_redis(system.ledger))
        assert "on-call@example.com" in written
        assert [secret for secret in site.secrets if len(secret) > 15 and secret in written] == []
        assert "eyJ" not in api.output()
        assert "Traceback" not in api.output()


@pytest.fixture(scope="module")
def browser():
    paths = [shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")]
    path = next(filter(None, paths), None)
    assert path, "Chromium is not on PATH: `make e2e` says how to get it"
    with sync_playwright() as playwright:
        only_loopback = "MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        flags = ["--no-proxy-server", f"--host-resolver-rules={only_loopback}"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(site, browser):
    """A page of a phone's width, in a browser with no cookies."""
    with browser.new_context(base_url=site.url, **PHONE) as context:
        yield context.new_page()


def log_in_by_keyboard(page, login):
    expect(page.get_by_role("link", name="Sign in with staff")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_label("Login")).to_be_focused()
    page.keyboard.type(login)
    page.keyboard.press("Enter")


class TestInABrowser:
    def test_the_sign_in_page_has_one_field_and_fits_a_phone(self, page):
        page.goto("./")

        expect(page.locator("input:visible")).to_have_count(1)
        expect(page.get_by_role("main").get_by_role("link")).to_have_text(
            ["Sign in with staff", f"Sign in with {OTHER}"]
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        expect(page.get_by_role("link", name="Sign in with staff")).to_be_focused()
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        expect(page.get_by_label("Token")).to_be_focused()

    def test_a_person_comes_back_to_their_form_and_the_audit_log_names_them(self, site, page):
        page.goto(FORM_WITH_TYPING)
        log_in_by_keyboard(page, "u-1")

        page.wait_for_url(site.url + FORM_WITH_TYPING.removeprefix("./"))
        assert not site.system.ledger.pauses.standing()
        page.get_by_role("main").get_by_role("button", name="Pause").click()
        wait_for(site.system.ledger.pauses.standing, "the pause")
        [record] = site.call("root" + TOKEN_SUFFIX, "v1/audit?limit=1").json()["records"]
        assert record["sender"] == "staff/on-call@example.com"
        assert {(cookie["path"], cookie["httpOnly"]) for cookie in page.context.cookies(site.url)} == {
            ("/deadhead", True)
        }
        assert site.call("root" + TOKEN_SUFFIX, "v1/resume", {"cluster": "eu", "all": True}).status_code == 200

    def test_what_was_typed_survives_the_end_of_a_session_and_is_not_sent(self, site, page):
        page.goto("./pause?cluster=eu")
        log_in_by_keyboard(page, "u-1")
        page.get_by_label("Reason").fill('disk "full" & 100% + é')
        page.context.clear_cookies()

        page.get_by_role("main").get_by_role("button", name="Pause").click()
        log_in_by_keyboard(page, "u-1")

        expect(page.get_by_label("Reason")).to_have_value('disk "full" & 100% + é')
        assert not site.system.ledger.pauses.standing()

    def test_the_form_is_remembered_through_a_refusal_and_a_sign_in_by_token(self, site, page):
        page.goto(FORM_WITH_TYPING)
        log_in_by_keyboard(page, "u-3")
        expect(page.get_by_role("alert")).to_contain_text(
            "You are staff/guest@example.com, but no grant applies to you"
        )

        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("This token is unknown.")
        page.get_by_label("Token").fill("root" + TOKEN_SUFFIX)
        page.keyboard.press("Enter")

        page.wait_for_url(site.url + FORM_WITH_TYPING.removeprefix("./"))
        assert not site.system.ledger.pauses.standing()


def assert_refused(client, answer, cause):
    reply = client.get(answer)
    assert reply.status_code == 401
    assert cause in reply.text
    assert "deadhead_session" not in reply.cookies


class TestTheWayBack:
    def test_the_provider_is_asked_with_pkce_a_state_and_a_nonce_that_are_new_each_time(self, site):
        client = site.new_client()
        first, second = (httpx.URL(client.get("sign-on?issuer=staff").headers["Location"]).params for _ in range(2))

        assert (first["scope"], first["code_challenge_method"]) == ("openid profile email groups", "S256")
        assert len({query[key] for query in (first, second) for key in ("state", "nonce", "code_challenge")}) == 6

    def test_an_answer_works_once_and_only_in_its_own_browser(self, site):
        own, stranger = site.new_client(), site.new_client()
        answer = site.answer_for(own, "u-1")
        in_another_tab = site.answer_for(own, "u-1")

        assert_refused(stranger, answer, "began in another browser")
        site.answer_for(stranger, "u-2")
        assert_refused(stranger, answer, "began in another browser")
        assert_refused(own, answer.copy_remove_param("state"), "has expired")
        assert own.get(answer).status_code == 303
        assert_refused(own, answer, "was used before")
        assert own.get(in_another_tab).status_code == 303

    def test_another_persons_code_is_no_good_with_ones_own_state(self, site):
        victim, thief = site.new_client(), site.new_client()
        stolen_code = site.answer_for(victim, "u-1").params["code"]

        assert_refused(thief, site.answer_for(thief, "u-3").copy_set_param("code", stolen_code), "invalid_grant")

    def test_an_id_token_for_another_nonce_is_refused(self, site):
        client = site.new_client()
        assert_refused(client, site.answer_for(client, "u-1", nonce="another"), "nonce")

    def test_an_answer_must_come_from_the_issuer_that_was_asked(self, site):
        client = site.new_client()

        assert_refused(client, site.answer_for(client, "u-1").copy_remove_param("iss"), "has not come from staff")
        assert_refused(
            client, site.answer_for(client, "u-1").copy_set_param("iss", site.url), "has not come from staff"
        )
        assert_refused(
            client, site.answer_for(client, "u-1").copy_with(path=f"/deadhead/callback-{OTHER}"), "has expired"
        )

    def test_the_providers_refusal_is_shown(self, site):
        client = site.new_client()
        assert_refused(client, site.answer_for(client, "nobody"), "access_denied")

    def test_an_issuer_without_a_client_secret_signs_no_one_in(self, site):
        assert site.http.get("sign-on?issuer=ci").status_code == 404

    @pytest.mark.parametrize(
        "elsewhere",
        ["https://example.com/", "//example.com", "/\\example.com", ".//example.com", "./../x", "./\r\nX: y"],
    )
    def test_a_return_address_on_another_site_leads_to_the_overview(self, site, elsewhere):
        client = site.new_client()
        by_provider = client.get(site.answer_for(client, "u-1", elsewhere))
        by_token = client.post("sign-in", data={"token": "root" + TOKEN_SUFFIX, "next": elsewhere})

        assert by_provider.headers["Location"] == by_token.headers["Location"] == "./"

    def test_a_long_return_address_is_kept_whole(self, site):
        client = site.new_client()
        next_page = "./approve?" + urlencode({"uid": [f"{number:036}" for number in range(200)]}, doseq=True)

        assert client.get(site.answer_for(client, "u-1", next_page)).headers["Location"] == next_page

    def test_the_redirect_address_is_the_setting_or_the_policys_or_else_the_proxys(self, site, tmp_path):
        def redirect_uri(http):
            proxy = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "proxy.example", "X-Forwarded-Prefix": "/a/"}
            reply = http.get("sign-on?issuer=staff", headers=proxy)
            assert "Secure" in reply.headers["Set-Cookie"]
            return httpx.URL(reply.headers["Location"]).params["redirect_uri"]

        assert redirect_uri(site.new_client()) == "https://proxy.example/a/callback-staff"
        notify = {"consoleUrl": "https://policy.example/b/"}
        local = Reloader(
            lambda _: Snapshot(validate(Policy, {"clusters": {"eu": {}, "us": {}}, "notify": notify}, "test"), {})
        )
        tokens = Reloader(lambda _: Tokens(site.tokens_file, local.current.policy))
        for setting, expected in {"": "https://policy.example/b", "https://own.example": "https://own.example"}.items():
            with in_a_thread(Service(local, site.system.ledger, tokens, console_url=setting)) as http:
                assert redirect_uri(http) == f"{expected}/callback-staff"


class TestSessions:
    def test_an_unverified_address_is_no_ones_name(self, site):
        overview = site.signed_in("u-2").get("").text

        assert "staff/u-2" in overview
        assert "on-call@example.com" not in overview

    def test_a_right_holds_only_within_the_grant_that_gives_it(self, site):
        client = site.signed_in("u-5")
        token = site.provider.sign(groups=["readers", "eu"])

        statuses = [client.get(path).status_code for path in ("pause?cluster=eu", "pause?cluster=us", "pause")]
        assert statuses == [200, 403, 403]
        assert site.call(token, "v1/pause", {"cluster": "us"}).status_code == 403
        assert site.call(token, "v1/pause", {}).status_code == 403
        assert site.call(token, "v1/pause", {"cluster": "eu"}).status_code == 200
        assert site.call(token, "v1/resume", {"cluster": "eu"}).status_code == 200

    def test_a_link_for_an_owner_has_an_owners_rights(self, site):
        link = site.system.cli("console", "--url", site.url, "--owner", "shop").stdout.strip()
        client = site.new_client()

        assert client.get(link, follow_redirects=True).status_code == 200
        assert client.get("pause").status_code == 403


def unsigned(header, claims):
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in (header, claims))
    return b".".join(parts).decode()


def signed_with_the_public_key(provider):
    text = unsigned({"alg": "HS256", "kid": provider.keys[0].kid}, provider.claims())
    signature = hmac.digest(provider.keys[0].as_pem(private=False), text.encode(), "sha256")
    return f"{text}.{base64.urlsafe_b64encode(signature).rstrip(b'=').decode()}"


def with_other_claims(provider):
    header, _, signature = provider.sign(groups=[]).split(".")
    _, claims, _ = provider.sign().split(".")
    return f"{header}.{claims}.{signature}"


def carrying_its_own_key(provider):
    key = new_key()
    return provider.sign(key, header={"jwk": key.as_dict(private=False), "kid": provider.keys[0].kid})


BAD_TOKENS = {
    "expired": (lambda provider: provider.sign(exp=time.time() - 1), "has expired"),
    "never expires": (lambda provider: provider.sign(exp=None), "lacks the claim `exp`"),
    "expiry as text": (lambda provider: provider.sign(exp="99999999999"), "`exp` is wrong"),
    "too early": (lambda provider: provider.sign(nbf=time.time() + 300), "not valid yet"),
    "no subject": (lambda provider: provider.sign(sub=None), "lacks the claim `sub`"),
    "empty subject": (lambda provider: provider.sign(sub=""), "`sub` is wrong"),
    "another audience": (lambda provider: provider.sign(aud="deadhead-2"), "another audience"),
    "no audience": (lambda provider: provider.sign(aud=None), "another audience"),
    "another client": (lambda provider: provider.sign(aud=["deadhead", "wiki"], azp="wiki"), "authorizedParties"),
    "another issuer": (lambda provider: provider.sign(iss=provider.url + "/"), "not in the tokens file"),
    "a logout token": (lambda provider: provider.sign(header={"typ": "logout+jwt"}), "neither an ID token"),
    "unsigned": (lambda provider: unsigned({"alg": "none"}, provider.claims()) + ".", "must be signed"),
    "signature cut off": (lambda provider: provider.sign().rpartition(".")[0] + ".", "signature"),
    "public key as secret": (signed_with_the_public_key, "must be signed"),
    "algorithm of another key type": (lambda p: unsigned({"alg": "ES256"}, p.claims()) + ".AAAA", "signature"),
    "changed claims": (with_other_claims, "signature"),
    "its own key": (carrying_its_own_key, "signature"),
    "odd header": (lambda p: unsigned({"alg": "RS256", "kid": [], "crit": 1}, p.claims()) + ".AAAA", "signature"),
    "header is a list": (lambda provider: unsigned(["alg"], provider.claims()) + ".AAAA", "unknown"),
    "claims are a list": (lambda _: unsigned({"alg": "RS256"}, []) + ".AAAA", "unknown"),
    "no token at all": (lambda _: "a.b.c", "unknown"),
}


class TestTokensForTheApi:
    def test_a_programs_grants_do_not_combine(self, site):
        token = site.provider.access_token()

        def send(cluster, namespace):
            return site.call(token, "v1/events", {"action": "pods.collect", "cluster": cluster, "namespace": namespace})

        assert [send("eu", "pay").status_code, send("us", "shop").status_code] == [403, 403]
        for reply in (send("eu", "shop"), send("us", "pay")):
            assert site.call(token, f"v1/jobs/{reply.json()['id']}").status_code == 200
        mixed = {"action": "pods.collect", "cluster": "eu", "namespace": "pay"}
        others = site.call(self.pods_token(site, "cleaner"), "v1/events", mixed).json()["id"]
        assert site.call(token, f"v1/jobs/{others}").status_code == 404
        assert site.call(token, f"v1/jobs/{others}/cancel", {}).status_code == 404
        assert site.call(token).status_code == 403

    def pods_token(self, site, account, audience="deadhead"):
        namespace = site.plane.admin.namespace(f"test-{secrets.token_hex(4)}")
        kubectl = [find_binary("kubectl"), "--kubeconfig", site.plane.kubeconfig_for("admin"), "-n", namespace]
        metadata = {"name": account, "namespace": namespace}
        site.plane.admin.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        command = [*kubectl, "create", "token", account, *([f"--audience={audience}"] if audience else [])]
        return subprocess.check_output(command, text=True).strip()

    def test_a_service_account_needs_the_audience_and_a_grant(self, site):
        def send(token):
            return site.call(token, "v1/events", {"action": "pods.collect", "cluster": "eu"})

        assert send(self.pods_token(site, "cleaner")).status_code == 202
        assert send(self.pods_token(site, "cleaner", audience=None)).status_code == 401
        refusal = send(self.pods_token(site, "web"))
        assert refusal.status_code == 403
        assert "no grant in the tokens file applies to pods/system:serviceaccount:" in refusal.text

    def test_one_issuer_cannot_speak_for_another(self, site, plane):
        forged = site.provider.sign(iss=plane.url, sub="system:serviceaccount:shop:cleaner")

        assert site.call(forged).status_code == 401
        assert "no grant" in site.call(site.provider.sign(aud=API_RESOURCE)).text

    @pytest.mark.parametrize("changes", [{}, {"aud": ["wiki", "deadhead"]}, {"azp": "deadhead"}, {"groups": "on-call"}])
    def test_a_good_token_passes(self, site, changes):
        assert site.call(site.provider.sign(**changes)).status_code == 200

    @pytest.mark.parametrize("fault", BAD_TOKENS)
    def test_a_bad_token_is_refused_with_its_cause(self, site, fault):
        make_token, cause = BAD_TOKENS[fault]

        reply = site.call(make_token(site.provider))

        assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert cause in reply.json()["detail"]


class Keys:
    """A `Provider` of its own for one of the site's issuers, with any `changes`, whose time the test moves."""

    def __init__(self, site, name="staff", **changes):
        self.now = 0
        [settings] = [issuer | changes for issuer in site.issuers if issuer["name"] == name]
        entry = validate(IssuerEntry, settings, "test", folder=site.system.folder)
        self.provider = Provider(Issuer.read(entry), lambda: self.now)

    def accept(self, token):
        # Playwright has an event loop on this thread.
        with ThreadPoolExecutor(1) as thread:
            try:
                return bool(thread.submit(asyncio.run, identify_bearer([self.provider], token)).result())
            except Refused:
                return False


@contextmanager
def hanging(site):
    site.provider.process.send(signal.SIGSTOP)
    try:
        yield
    finally:
        site.provider.process.send(signal.SIGCONT)
        site.wait_for_provider()


class TestKeysAndOutages:
    @pytest.mark.filterwarnings("ignore:Key size")
    def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(self, site):
        provider = site.provider
        busy, idle = Keys(site), Keys(site)
        old_token = provider.sign()
        assert busy.accept(old_token)
        assert idle.accept(old_token)
        weak_key = RSAKey.import_key(rsa.generate_private_key(65537, 1024), {"kid": "weak"})

        provider.start([new_key(), weak_key])

        assert busy.accept(provider.sign())
        assert not busy.accept(old_token)
        assert not busy.accept(provider.sign(weak_key))
        # This one sees no new token, and so learns of the change only from its regular fetch.
        assert idle.accept(old_token)
        idle.now += REFRESH_INTERVAL
        wait_for(lambda: not idle.accept(old_token), "the old key to be dropped")
        provider.start(provider.keys[:1])
        site.signed_in("u-1")

    def test_keys_can_be_fetched_from_another_address_than_the_issuers(self, site):
        url = f"http://127.0.0.1:{free_port()}"
        keys = Keys(site, "ci", url=url, keysUrl=f"{site.provider.url}/jwks")

        assert keys.accept(site.provider.sign(iss=url, aud=API_RESOURCE))

    def test_an_issuer_that_is_set_up_wrongly_says_how(self, site):
        for keys, cause in [
            (Keys(site, url=site.provider.url + "/"), "which `url` must equal exactly"),
            (Keys(site, "pods", tokenFile=None), "it needs a tokenFile"),
            (Keys(site, "pods", caFile=None), "certificate"),
        ]:
            with pytest.raises(ProviderUnavailable, match=cause):
                keys.accept(site.provider.sign(iss=keys.provider.entry.url))

    def test_unknown_keys_cause_few_fetches(self, site):
        keys = Keys(site)
        stranger = site.provider.sign(new_key())
        fetch_times = set()

        for _ in range(50):
            keys.now += UNKNOWN_KEY_INTERVAL / 40
            assert not keys.accept(stranger)
            fetch_times.add(keys.provider.known.fetched_at)

        # There is the first fetch, the allowance, and what has been added to that meanwhile.
        assert UNKNOWN_KEY_FETCHES < len(fetch_times) <= 1 + UNKNOWN_KEY_FETCHES + 1

    def test_a_provider_that_is_down_signs_no_one_out_and_lets_no_one_in(self, site):
        on_call, temporary, newcomer = site.signed_in("u-1"), site.signed_in("u-4"), site.new_client()
        answer = site.answer_for(newcomer, "u-1")
        token = site.provider.sign()
        keys = Keys(site)
        assert keys.accept(token)

        site.provider.kill()
        try:
            assert newcomer.get(answer).status_code == 503
            wait_for(lambda: "cannot reach staff" in newcomer.get("sign-on?issuer=staff").text, "a refusal")
            assert newcomer.get("").status_code == 401
            assert temporary.get("").status_code == 200

            # An edit of the grants reaches live sessions, and does not lose the keys.
            site.grants.pop()
            site.write_tokens()
            wait_for(lambda: "no grant applies to you" in temporary.get("").text, "the edit to be read")
            assert on_call.get("").status_code == 200
            assert site.call(token).status_code == 200

            keys.now += MAX_KEY_AGE
            with pytest.raises(ProviderUnavailable):
                keys.accept(token)
        finally:
            site.provider.start()
            site.wait_for_provider()
        site.signed_in("u-1")

    def test_a_provider_that_hangs_stalls_no_other_request(self, site):
        on_call, newcomer = site.signed_in("u-1"), site.new_client()
        token = site.provider.sign()
        # These are more than the 40 threads on which the API runs its routes.
        answers = [site.answer_for(newcomer, "u-1")]
        for _ in range(49):
            state = httpx.URL(newcomer.get("sign-on?issuer=staff").headers["Location"]).params["state"]
            answers.append(answers[0].copy_set_param("state", state))

        with ThreadPoolExecutor(len(answers)) as threads, hanging(site):
            waiting = [threads.submit(newcomer.get, answer) for answer in answers]
            redis = site.system.ledger.store.redis
            names = [digest(sign(newcomer.cookies["deadhead_sign_on"], answer.params["state"])) for answer in answers]
            wait_for(lambda: not redis.exists(*map(PENDING_SIGN_IN.of, names)), "all sign-ins to wait for the provider")

            assert on_call.get("").status_code == 200
            assert site.call(token).status_code == 200
            assert site.call("root" + TOKEN_SUFFIX).status_code == 200
            assert sum(sign_in.done() for sign_in in waiting) < 40
            assert {sign_in.result().status_code for sign_in in waiting} == {503}
