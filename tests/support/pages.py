"""Ways to find things on the results page."""

from workspaces import TFA


def with_keys(keys):
    return f"tfa/case_float_H_8_S0_20_S1_{keys}"


def listed(page):
    return page.locator(".run").evaluate_all("rows => rows.map(row => row.dataset.run)")


def kernels_listed(page):
    return [run.rpartition("/")[2] for run in listed(page)]


def details_of(page, kernel, target=TFA):
    return page.locator(f'[data-run="{target}/{kernel}"] + .opened')


def opened(page, kernel, target=TFA):
    page.locator(f'[data-run="{target}/{kernel}"] .opener').click()
    return details_of(page, kernel, target)


def fact(details, term):
    return details.locator(f'dt:text-is("{term}") + dd')


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def pasted(page):
    box = page.get_by_role("searchbox")
    box.fill("")
    box.press("Control+V")
    text = box.input_value()
    box.fill("")
    return text


def low_contrasts(page):
    """Text whose contrast is below WCAG's 4.5."""
    return page.locator("body *:visible:not(:disabled)").evaluate_all(
        """all => {
            const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
            const light = (colours) => {
                for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
                const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(v => v / 255)
                    .map(v => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
                return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
            };
            const behind = (node) =>
                node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : [];
            return all.filter(node => [...node.childNodes].some(own => own.data?.trim())).filter(node => {
                const ink = getComputedStyle(node)[node instanceof SVGElement ? "fill" : "color"];
                const ratio = light([...behind(node), ink]) / light(behind(node));
                return Math.max(ratio, 1 / ratio) < 4.5;
            }).map(node => node.outerHTML.slice(0, 80));
        }"""
    )


def centres(points):
    return points.evaluate_all(
        "all => all.map(point => point.getBBox()).map(box => [box.x + box.width / 2, box.y + box.height / 2])"
    )


def beyond_the_window(page):
    """What sticks out at either side, if anything. A grid scrolls by itself."""
    return page.locator("body *:not(.statuses, .statuses *)").evaluate_all(
        """all => all.filter(node => {
            const { left, right } = node.getBoundingClientRect();
            return left < 0 || right > document.documentElement.clientWidth;
        }).map(node => node.outerHTML.slice(0, 80))"""
    )
