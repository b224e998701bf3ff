def setup(page):
    page.run("cp examples/custom_op/* . && python export.py model.pt2")
    page.save("json", "ops.json")
