"""What a person does in the console."""

from playwright.async_api import expect


async def sees(page, text):
    await expect(page.locator("main")).to_contain_text(text, use_inner_text=True)


async def press(page, button):
    await page.wait_for_load_state()  # so that the page's scripts have run
    await page.get_by_role("button", name=button).click()


async def preview(page, title, reason="because", **fields):
    """Presses a screen's button, unless its form is open already, and previews the form."""
    form = page.get_by_role("form", name=title, exact=True)
    await page.get_by_role("link", name=title, exact=True).or_(form).first.wait_for()
    if not await form.count():
        await page.get_by_role("link", name=title, exact=True).first.click()
    await form.wait_for()
    await page.wait_for_load_state()
    for name, value in (fields | {"reason": reason}).items():
        field = form.locator(f"[name={name}]")
        is_choice = await field.evaluate("field => field.tagName == 'SELECT'")
        await (field.select_option if is_choice else field.fill)(value)
    await form.get_by_role("button", name="Preview").click()


async def offered(page, label):
    """The values that a picker offers, without the blank one."""
    await page.wait_for_load_state()
    options = page.get_by_label(label, exact=True).locator("option:enabled")
    return await options.evaluate_all("all => all.map(it => it.value).filter(Boolean)")


async def warns(page, text):
    await expect(page.locator(".notice.warn", has_text=text)).to_be_visible()


async def faults(page, label, text):
    """The field is marked, has the focus, and has this error beside it."""
    field = page.get_by_label(label, exact=True)
    await expect(field).to_have_accessible_description(text)
    await expect(field).to_have_attribute("aria-invalid", "true")
    await expect(field).to_be_focused()


async def apply(page):
    await page.get_by_role("button", name="Apply").click()
    await sees(page, "The change is applied")
