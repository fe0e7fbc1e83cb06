//! Who gets in: callers with the token, while there is room for their bodies.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use futures_util::StreamExt;
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, SemaphorePermit};
use toolgate_core::failure::Failure;

use super::error::ApiError;

/// What even the smallest request counts as, which bounds their number too.
const SMALLEST_CHARGE: usize = 8 << 10;
/// A body that trickles in holds its room no longer than this.
const UPLOAD_TIME: Duration = Duration::from_secs(30);

pub struct Admission {
    token: Option<String>,
    room: Semaphore,
    capacity: usize,
}

impl Admission {
    pub fn new(token: Option<String>, capacity: usize) -> Self {
        Self { token, room: Semaphore::new(capacity), capacity }
    }

    pub fn queued_bytes(&self) -> usize {
        self.capacity - self.room.available_permits()
    }

    /// Reads a body of at most `limit` bytes. Its room is taken until the permit is dropped.
    pub async fn admit(
        &self,
        request: Request,
        limit: usize,
    ) -> Result<(Vec<u8>, SemaphorePermit<'_>), ApiError> {
        let given = request.headers().get(AUTHORIZATION);
        let allowed = self.check_token(given.and_then(|it| it.as_bytes().strip_prefix(b"Bearer ")));
        self.read(allowed, request.into_body(), limit).await
    }

    /// The same, for a caller whose token has been looked at.
    pub async fn read(
        &self,
        allowed: Result<(), ApiError>,
        body: Body,
        limit: usize,
    ) -> Result<(Vec<u8>, SemaphorePermit<'_>), ApiError> {
        let declared = body.size_hint().exact().map(|size| size as usize);
        let room = allowed.and_then(|()| self.reserve(declared, limit));
        // A refused body is read too: Envoy reports an answer in mid-upload as a broken connection.
        let mut chunks = body.into_data_stream();
        let read = async {
            let mut body = Vec::with_capacity(declared.filter(|_| room.is_ok()).unwrap_or(0));
            let mut size = 0;
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|error| ApiError::Invalid(error.to_string()))?;
                size += chunk.len();
                if size > limit {
                    return Err(too_large(limit));
                } else if room.is_ok() {
                    body.extend_from_slice(&chunk);
                }
            }
            Ok(body)
        };
        let body = tokio::time::timeout(UPLOAD_TIME, read).await;
        let permit = room?;
        Ok((body.map_err(|_| ApiError::Late)??, permit))
    }

    pub fn check_token(&self, given: Option<&[u8]>) -> Result<(), ApiError> {
        let Some(expected) = &self.token else { return Ok(()) };
        let matches = given.unwrap_or_default().ct_eq(expected.as_bytes());
        if matches.into() { Ok(()) } else { Err(ApiError::Unauthorised) }
    }

    fn reserve(&self, size: Option<usize>, limit: usize) -> Result<SemaphorePermit<'_>, ApiError> {
        let size = size.unwrap_or(limit);
        if size > limit {
            return Err(too_large(limit));
        }
        // A body larger than the whole queue gets in when the queue is empty.
        let charge = size.max(SMALLEST_CHARGE).min(self.capacity);
        self.room.try_acquire_many(charge as u32).map_err(|_| ApiError::Full)
    }
}

fn too_large(limit: usize) -> ApiError {
    ApiError::Unjudgeable(Failure::TooLarge { limit })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(size: usize) -> Request {
        Request::new(vec![b'a'; size].into())
    }

    #[tokio::test]
    async fn a_full_queue_refuses_until_room_is_given_back() {
        let admission = Admission::new(None, 100_000);
        let first = admission.admit(request(95_000), 1 << 20).await.unwrap();
        assert_eq!((first.0.len(), admission.queued_bytes()), (95_000, 95_000));
        assert!(matches!(admission.admit(request(1), 1 << 20).await, Err(ApiError::Full)));
        drop(first);
        assert!(admission.admit(request(200_000), 1 << 20).await.is_ok());
        assert_eq!(admission.queued_bytes(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_upload_gives_its_room_back() {
        let admission = Admission::new(None, 100_000);
        let stalled = futures_util::stream::pending::<std::io::Result<Vec<u8>>>();
        let request = Request::new(Body::from_stream(stalled));
        assert!(matches!(admission.admit(request, 1000).await, Err(ApiError::Late)));
        assert_eq!(admission.queued_bytes(), 0);
    }
}
