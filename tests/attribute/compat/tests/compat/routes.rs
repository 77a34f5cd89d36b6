use actix_web::test::{TestRequest, call_and_read_body, init_service};
use actix_web::{App, HttpResponse, get, web};
use lockmacro_runtime::distributed_lock;

use crate::support::{is_locked, locker};

#[get("/above/{id}")]
#[distributed_lock(key = "goods_<id>", on_lock_error = |_| HttpResponse::Conflict().body("busy"))]
async fn above(id: web::Path<u64>) -> HttpResponse {
    HttpResponse::Ok().body(format!("locked: {}", is_locked("goods_7")))
}

#[distributed_lock(key = "goods_<order.id>", on_lock_error = |_| "busy".into())]
#[get("/below/{id}")]
async fn below(order: Order) -> String {
    format!("locked: {}", is_locked("goods_7"))
}

struct Order {
    id: String,
}

impl actix_web::FromRequest for Order {
    type Error = actix_web::Error;
    type Future = std::future::Ready<Result<Self, Self::Error>>;

    fn from_request(
        request: &actix_web::HttpRequest,
        _: &mut actix_web::dev::Payload,
    ) -> Self::Future {
        let id = request.match_info().query("id").to_owned();
        std::future::ready(Ok(Self { id }))
    }
}

#[actix_web::test]
async fn a_route_attribute_goes_above_or_below() {
    let app = init_service(App::new().service(above).service(below)).await;
    let get = |path| {
        locker().scope(call_and_read_body(
            &app,
            TestRequest::with_uri(path).to_request(),
        ))
    };
    for path in ["/above/7", "/below/7"] {
        assert_eq!(get(path).await, "locked: true");
        let rival = locker().lock("goods_7").acquire().await.unwrap();
        assert_eq!(get(path).await, "busy");
        rival.release().await.unwrap();
    }
}
