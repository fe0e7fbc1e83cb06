//! Who gets in: callers with the token, while there is room for their bodies.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use futures_util::StreamExt;
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, SemaphorePermit};
use toolgate_core::failure::Failure;
use toolgate_core::wire::SMALL_REQUEST_BYTES;

use super::error::ApiError;

/// What even the smallest request counts as, which bounds their number too.
const SMALLEST_CHARGE: usize = 8 << 10;
/// A body that trickles in holds its room no longer than this.
const UPLOAD_TIME: Duration = Duration::from_secs(30);

pub struct Admission {
    token: Option<String>,
    room: Semaphore,
    /// Large bodies get three quarters of the room, so they can't shut small ones out.
    room_for_large: Semaphore,
    capacity: usize,
}

/// A body's room, which is given back when this is dropped.
pub type Permit<'a> = [SemaphorePermit<'a>; 2];

impl Admission {
    pub fn new(token: Option<String>, capacity: usize) -> Self {
        let room_for_large = Semaphore::new(capacity / 4 * 3);
        Self { token, room: Semaphore::new(capacity), room_for_large, capacity }
    }

    pub fn queued_bytes(&self) -> usize {
        self.capacity - self.room.available_permits()
    }

    /// Reads a body of at most `limit` bytes. Its room is taken until the permit is dropped.
    pub async fn admit(
        &self,
        request: Request,
        limit: usize,
    ) -> Result<(Vec<u8>, Permit<'_>), ApiError> {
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
    ) -> Result<(Vec<u8>, Permit<'_>), ApiError> {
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

    fn reserve(&self, size: Option<usize>, limit: usize) -> Result<Permit<'_>, ApiError> {
        let size = size.unwrap_or(limit);
        if size > limit {
            return Err(too_large(limit));
        }
        // A body larger than their whole share gets in when no other large one is there.
        let charge = size.max(SMALLEST_CHARGE).min(self.capacity / 4 * 3) as u32;
        let large = self.room_for_large.try_acquire_many(if size > SMALL_REQUEST_BYTES {
            charge
        } else {
            0
        });
        let permits = large.and_then(|large| Ok([large, self.room.try_acquire_many(charge)?]));
        permits.map_err(|_| ApiError::Full)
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
        let admission = Admission::new(None, 400_000);
        let admit = async |size| admission.admit(request(size), 1 << 20).await;
        let large = admit(250_000).await.unwrap();
        assert_eq!((large.0.len(), admission.queued_bytes()), (250_000, 250_000));
        let small = admit(145_000).await.unwrap();
        assert!(matches!(admit(1).await, Err(ApiError::Full)));
        drop((large, small));
        let largest = admit(900_000).await.unwrap();
        assert!(matches!(admit(200_000).await, Err(ApiError::Full)) && admit(1).await.is_ok());
        drop(largest);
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
