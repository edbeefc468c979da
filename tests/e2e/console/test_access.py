"""The console lets a caller see and do only what the token allows, and only within a session."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from deadhead.base.processes import wait_for
from tests.api import TOKEN_SUFFIX
from tests.e2e.console.accessibility import assert_usable
from tests.e2e.console.browsing import PAGES, PHONE, form_fields, names_in_rows, row, submit_form
from tests.e2e.console.world import PREFIX

FORMS_BEYOND_POSTPONE = ("approve", "reject", "restore", "pause", "resume", "retry", "cancel")
FORMS = ("postpone", *FORMS_BEYOND_POSTPONE)


class TestALimitedToken:
    def test_is_shown_only_its_own_objects_and_no_form_that_it_may_not_use(self, world, sign_in):
        # This puts an object that has no namespace into the history.
        admins_page = sign_in("admin", "upcoming")
        row(admins_page, "ClusterRole · default").get_by_role("link", name="Postpone").click()
        submit_form(admins_page, "Postpone", fields={"Or keep for": "3d"}, expect_message="postponed until")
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
        form = form_fields(page) | {"for": "1d"}
        [foreign] = world.system.ledger.objects.named([("default", world.other_namespace, "later")])
        by_name = {"cluster": "default", "kind": "cm", "namespace": world.other_namespace, "name": "later"}
        by_uid = {"uid": foreign.place.uid, f"version-{foreign.place.uid}": str(foreign.version)}
        elsewhere = f"cluster=default&namespace={world.other_namespace}"
        # Work that an earlier test has caused must not add to the audit log from here on.
        world.system.rest()
        audit_before = world.system.audit()

        assert page.request.get(f"./object?{elsewhere}&kind=cm&name=later").status == 403
        assert page.request.get(f"./tree?{elsewhere}&name=app").status == 404
        assert page.request.post("./postpone", form=form | by_name).status == 403
        assert page.request.post("./postpone", form=form | by_uid).status == 404
        for path in FORMS_BEYOND_POSTPONE:
            assert page.request.post(f"./{path}", form=form | {"id": "x"}).status == 403, path

        assert world.system.audit() == audit_before

    def test_is_told_no_other_teams_rule_and_not_which_names_exist(self, world, sign_in):
        def explanation(page, path):
            page.goto(f"./{path}")
            page.get_by_role("button", name="Explain it now").click()
            expect(page.get_by_role("button", name="Explain again")).to_be_visible()
            return page.locator("main").text_content()

        assert "rule private does not match" in explanation(sign_in("admin"), world.link_to("later"))

        page = sign_in("team")
        own = explanation(page, world.link_to("later"))
        assert "rule later gives it 2d" in page.locator("#explanation").inner_text()
        assert "private" not in own
        assert "does not match" not in own

        # A worker looks a ClusterRole up by its name, whichever namespace is named with it.
        roles = f"object?cluster=default&kind=ClusterRole&namespace={world.own_namespace}&name="
        existing = explanation(page, f"{roles}cluster-admin").replace("cluster-admin", "NAME")
        assert existing == explanation(page, f"{roles}no-such-role").replace("no-such-role", "NAME")


@pytest.fixture(scope="class")
def objects(world):
    """Both owners' objects, which are in the same namespace."""
    objects = {}
    for owner, prefix in (("shop", "mine"), ("rivals", "theirs")):
        for fate in ("later", "asks"):
            objects |= world.plant_and_wait([f"{prefix}-{fate}"], fate, owner=owner)
        gone = objects[f"{prefix}-gone"] = world.plant(f"{prefix}-gone", "now", owner=owner)
        wait_for(lambda gone=gone: not world.admin.get(gone), "the deletion")
    world.system.rest()
    return objects


class TestAnOwner:
    @pytest.mark.usefixtures("objects")
    def test_opens_on_their_own_objects_and_is_shown_no_other(self, sign_in):
        page = sign_in("shop", **PHONE)

        expect(page.get_by_role("heading", level=1)).to_contain_text("The objects of shop")
        expect(page.get_by_role("link", name="1 deletion awaiting approval")).to_be_visible()
        assert names_in_rows(page) == ["mine-later", "mine-gone"]
        assert_usable(page)
        page.goto("./objects")
        expect(page.get_by_role("link", name="All 2")).to_be_visible()

        searches = ("objects?q=-", "objects?owner=*", "history?q=gone", "history.csv?q=gone", "jobs?state=finished")
        for path in (*PAGES, *searches, "history.csv", "history?verb=would-delete"):
            reply = page.request.get(f"./{path}")
            assert reply.ok, path
            for foreign_text in ("theirs", "rivals", "onerror", "./tree?"):
                assert foreign_text not in reply.text(), path

    def test_is_answered_about_anothers_object_as_about_one_that_does_not_exist(self, world, sign_in, objects):
        page = sign_in("shop", "approvals")
        csrf = page.locator("[name=csrf]").input_value()

        def answers_about(name, uid):
            named = {"cluster": "default", "kind": "ConfigMap", "namespace": world.own_namespace, "name": name}
            replies = [page.request.post("./object", params=named, form={"csrf": csrf})]
            for path in ("object", "postpone", "approve", "reject", "restore"):
                replies.append(page.request.get(f"./{path}", params=named | {"uid": uid}))
            for path in ("postpone", "approve", "reject", "restore"):
                form = {
                    "csrf": csrf,
                    "once": name + path,
                    "uid": uid,
                    f"version-{uid}": "1",
                    "for": "1d",
                    "reason": "x",
                }
                replies.append(page.request.post(f"./{path}", form=form | named))
            return [(reply.status, reply.text()) for reply in replies]

        audit_before = world.system.audit()
        about_nothing = answers_about("nothing", "no-such-uid")

        assert {status for status, _text in about_nothing} == {404}
        for name in ("theirs-asks", "theirs-gone"):
            assert answers_about(name, objects[name]["metadata"]["uid"]) == about_nothing
        assert world.system.audit() == audit_before
        page.goto(f"./{world.link_to('theirs-asks')}")
        assert_usable(page)

    @pytest.mark.usefixtures("objects")
    def test_postpones_and_restores_their_own(self, sign_in):
        page = sign_in("shop")

        row(page, "mine-later").get_by_role("link", name="Postpone").click()
        submit_form(page, "Postpone", fields={"Or keep for": "5d"}, expect_message="postponed until")

        page.get_by_role("link", name="mine-gone").click()
        page.get_by_role("link", name="Restore").click()
        submit_form(page, "Restore", expect_message="restored from the backup")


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
