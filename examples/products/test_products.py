def test_the_second_edition_changes_the_schema_and_drops_a_product(oplog_project):
    assert str(oplog_project.sync().tables()["tester.products"].schema.field("price").type) == "int32"

    second = oplog_project.sync()
    assert second.rows("products") == [
        {"sku": "A-1", "product_name": "Kettle", "price": 27.5, "tags": '["sale"]'},
        {"sku": "C-3", "product_name": "Grinder", "price": 80.0, "tags": "[]"},
    ]
    assert [row["sku"] for row in second.rows("products", deleted=True)] == ["B-2"]
