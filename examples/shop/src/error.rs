use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lockmacro_runtime::{LockError, LockErrorKind};

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum ShopError {
    #[error("no such goods")]
    NoSuchGoods,
    #[error("sold out")]
    SoldOut,
    #[error("already claimed")]
    AlreadyClaimed,
    /// The database has seen a higher fence, so this buyer's lock has passed to another.
    #[error("overtaken by a later buyer")]
    Overtaken,
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

impl IntoResponse for ShopError {
    fn into_response(self) -> Response {
        let (status, text) = match &self {
            Self::NoSuchGoods => (StatusCode::NOT_FOUND, self.to_string()),
            Self::SoldOut | Self::AlreadyClaimed => (StatusCode::CONFLICT, self.to_string()),
            Self::Overtaken => (StatusCode::SERVICE_UNAVAILABLE, self.to_string()),
            Self::Lock(error) => match error.kind() {
                LockErrorKind::Busy => (StatusCode::TOO_MANY_REQUESTS, "busy; try again".into()),
                LockErrorKind::Unavailable => (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "unavailable; try again".into(),
                ),
                // The body was cut short, perhaps after its commit.
                LockErrorKind::Lost => (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "interrupted; check before you try again".into(),
                ),
                _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal error".into()),
            },
            Self::Database(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal error".into()),
        };
        if status.is_server_error() {
            tracing::warn!("request failed: {self}");
        }
        (status, text + "\n").into_response()
    }
}
