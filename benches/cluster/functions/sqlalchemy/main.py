import pydantic
import sqlalchemy


class Order(pydantic.BaseModel):
    count: int


def main() -> str:
    order = Order.model_validate({"count": "42"})
    query = sqlalchemy.select(sqlalchemy.column("id")).select_from(sqlalchemy.table("orders"))
    return f"{order.count} {' '.join(str(query).split())}"
