"""The console lets a caller see and do only what the token allows, and only within a session."""

import re

import httpx
from playwright.sync_api import expect

from deadhead.base.processes import wait_for
from tests.api import TOKEN_SUFFIX
from tests.e2e.console.browsing import PAGES, form_fields, row, submit_form
from tests.e2e.console.world import PREFIX

FORMS_BEYOND_POSTPONE = ("approve", "reject", "restore", "pause", "resume", "retry", "cancel")
FORMS = ("postpone", *FORMS_BEYOND_POSTPONE)


class TestALimitedToken:
    def test_is_shown_only_its_own_objects_and_no_form_that_it_may_not_use(self, world, sign_in):
        # This puts an object that has no namespace into the history.
        admins_page = sign_in("admin", "upcoming")
        row(admins_page, "ClusterRole · default").get_by_role("link", name="Postpone").click()
        submit_form(admins_page, "Postpone", expect_message="postponed until")
        page = sign_in("team")
        link_to_another_form = rf"\./({'|'.join(FORMS_BEYOND_POSTPONE)})\?"

        for path in (*PAGES, "history.csv", "history?verb=would-delete", "jobs?state=finished"):
            reply = page.request.get(f"./{path}")
            assert reply.ok, path
            for foreign_text in (world.other_namespace, "ClusterRole ·", "private"):
                assert foreign_text not in reply.text(), path
            assert not re.search(link_to_another_form, reply.text()), path

    def test_gets_no_further_with_a_link_or_a_form_of_its_own_making(self, world, sign_in):
        page = sign_in("team", "upcoming")
        row(page, "later", world.own_namespace).first.get_by_role("link", name="Postpone").click()
        expect(page.get_by_role("button", name="Postpone")).to_be_visible()
        form = form_fields(page)
        elsewhere = f"cluster=default&namespace={world.other_namespace}"
        # Work that an earlier test has caused must not add to the audit log from here on.
        world.system.rest()
        audit_before = world.system.audit()

        assert page.request.get(f"./object?{elsewhere}&kind=cm&name=later").status == 403
        assert page.request.get(f"./tree?{elsewhere}&name=app").status == 404
        assert page.request.post("./postpone", form=form | {"namespace": world.other_namespace}).status == 403
        for path in FORMS_BEYOND_POSTPONE:
            assert page.request.post(f"./{path}", form=form | {"id": "x"}).status == 403, path

        assert world.system.audit() == audit_before


class TestSessions:
    def test_a_form_needs_its_session_and_its_site(self, world, sign_in):
        page = sign_in("admin", "pause")
        form = form_fields(page)

        for path in FORMS:
            without_cookie = httpx.post(world.url + path, data=form, trust_env=False)
            assert without_cookie.status_code == 401
            assert page.request.post(f"./{path}", form=form | {"csrf": "guess"}).status == 403
            for origin in ("http://evil.test", "null", "http://["):
                assert page.request.post(f"./{path}", form=form, headers={"Origin": origin}).status == 403

        assert not world.system.ledger.pauses.reasons()

    def test_a_session_is_kept_to_the_console_and_ends_with_signing_out(self, sign_in):
        page = sign_in("admin")

        [cookie] = page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", PREFIX)
        assert page.request.get("./v1/jobs").status == 401
        assert "default-src 'none'" in page.request.get("./").headers["content-security-policy"]

        # Signing in leads to no other site.
        form = {"token": "admin" + TOKEN_SUFFIX, "next": "//evil.test"}
        assert page.request.post("./sign-in", form=form, max_redirects=0).headers["location"] == "./"

        page.goto("./")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.goto("./").status == 401

    def test_signing_in_takes_a_known_token_with_the_right_to_read(self, sign_in):
        expect(sign_in("sender").get_by_role("alert")).to_contain_text("lacks the right")
        expect(sign_in("nobody").get_by_role("alert")).to_contain_text("unknown")

    def test_a_session_ends_with_its_token_and_a_printed_link_needs_no_token(self, world, sign_in):
        page = sign_in("leaver")

        del world.grants["leaver"]
        world.write_tokens()
        wait_for(lambda: page.goto("./").status == 401, "the session to end")

        link = world.system.cli("console", "--url", world.url).stdout.strip()
        page.goto(link)
        expect(page.get_by_role("link", name="Pause")).to_be_visible()
