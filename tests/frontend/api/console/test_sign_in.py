"""The console on a node that has users."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.access.rig import ADMIN_PASSWORD, account, administrator
from tests.cluster.harness import Standalone
from tests.frontend.api.console.browser import Console


@pytest.fixture
def admin(tmp_path, monkeypatch):
    monkeypatch.setenv("KALENDS_ADMIN_PASSWORD", ADMIN_PASSWORD)
    with Standalone(tmp_path) as node:
        administrator(node.http).sql("CREATE DATABASE billing")
        yield replace(administrator(node.http), name="billing")


def sign_in(page, user, secret):
    page.get_by_label("User", exact=True).fill(user)
    page.get_by_label("Password or token").fill(secret)
    page.keyboard.press("Enter")


def test_a_user_signs_in_by_password_or_token_and_sees_only_what_they_may(browser, admin):
    admin.write("meter kwh=1.5")
    reader = account(admin, "READ")
    with Console(browser, admin.http) as console:
        page = console.page
        sign_in(page, reader.name, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("is wrong")
        sign_in(page, reader.name, reader.password)
        expect(page.get_by_label("Database").locator("option")).to_have_text(["billing"])
        console.run("SELECT kwh FROM meter")
        assert console.rows() == [["1.5"]]
        console.open("Cluster")
        expect(page.get_by_role("alert")).to_contain_text("FORBIDDEN")
        assert page.context.cookies() == []

        console.open("Query")
        admin.sql(f"ALTER USER {reader.name} PASSWORD 'another password'")
        console.open("Schema")
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("is wrong")
        expect(page.locator("main > :not(noscript), #database option")).to_have_count(0)
        sign_in(page, reader.name, "another password")
        console.open("Query")
        expect(console.editor).to_have_value("SELECT kwh FROM meter")
        expect(page.locator("#output")).to_contain_text("Run a query")

        console.open("Schema")
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("main > :not(noscript), #database option")).to_have_count(0)
        sign_in(page, "", reader.token)
        expect(page.get_by_role("heading", name="meter")).to_be_visible()
        console.open("Query")
        expect(console.editor).to_have_value("")
