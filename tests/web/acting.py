"""What a person does in the console."""

from playwright.async_api import expect


async def sees(page, text):
    await expect(page.locator("main")).to_contain_text(text, use_inner_text=True)


async def press(page, button):
    await page.get_by_role("button", name=button).click()


async def preview(page, title, reason="because", **fields):
    """Presses a screen's button, unless its form is open already, and previews the form."""
    form = page.get_by_role("form", name=title, exact=True)
    await page.get_by_role("link", name=title, exact=True).or_(form).first.wait_for()
    if not await form.count():
        await page.get_by_role("link", name=title, exact=True).first.click()
    for name, value in (fields | {"reason": reason}).items():
        field = form.locator(f"[name={name}]")
        is_choice = await field.evaluate("field => field.tagName == 'SELECT'")
        await (field.select_option if is_choice else field.fill)(value)
    await form.get_by_role("button", name="Preview").click()


async def apply(page):
    await page.get_by_role("button", name="Apply").click()
    await sees(page, "The change is applied")
