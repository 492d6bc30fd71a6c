import fastapi
import httpx
import pydantic

api = fastapi.FastAPI(title="shop")


class Order(pydantic.BaseModel):
    count: int


def main() -> str:
    order = Order.model_validate({"count": "42"})
    return f"{api.title} {httpx.URL('/orders', params=order.model_dump())}"
