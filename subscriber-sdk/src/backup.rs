//! Backups.

use std::time::Duration;

use futures::Stream;

use crate::{Client, Error, ErrorKind, Result};

/// The broker reads the whole store for damage before it answers.
const PREPARATION: Duration = Duration::from_hours(6);

impl Client {
    /// The whole store as of one moment, in pieces of an archive that `erstwhile restore` reads.
    ///
    /// It needs the `admin` scope, and holds the passwords of sources. After an error the pieces so
    /// far are useless: begin again.
    ///
    /// ```no_run
    /// # async fn run(client: erstwhile_sdk::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// use futures::TryStreamExt;
    ///
    /// let archive: Vec<u8> = client.backup().await?.try_concat().await?;
    /// # Ok(()) }
    /// ```
    pub async fn backup(
        &self,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + Send + Unpin + use<>> {
        let transport = self.transport.clone();
        let response = transport.open(&transport.get(&["backup"])?.held_for(PREPARATION)).await?;
        let state = (transport, response);
        Ok(Box::pin(futures::stream::try_unfold(state, |(transport, mut response)| async {
            let idle = transport.timeouts.idle;
            let silent = |_| Error::unavailable(format!("the broker was silent for {idle:?}"));
            let chunk = tokio::time::timeout(idle, response.chunk()).await.map_err(silent)?;
            let lost = |cause| transport.network_error(&cause).with_kind(ErrorKind::Unavailable);
            Ok(chunk.map_err(lost)?.map(|chunk| (chunk.into(), (transport, response))))
        })))
    }
}
