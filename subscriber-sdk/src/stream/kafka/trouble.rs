//! Tells the errors that pass, such as an outage, from those that need a person.
//!
//! rdkafka's errors carry only a code. The reason comes through the consumer's context, just before
//! the error itself, and is kept here.

use std::sync::{Mutex, MutexGuard, PoisonError};

use erstwhile_schemas::{ErrorCode, Problem};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::{Error, Result};

/// What librdkafka has said of its connections.
#[derive(Default)]
pub(super) struct Trouble(Mutex<Heard>);

#[derive(Default)]
struct Heard {
    last: Option<String>,
    refusal: Option<Problem>,
}

impl Trouble {
    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn note(&self, code: Option<RDKafkaErrorCode>, reason: &str) {
        let mut heard = self.heard();
        if let Some(problem) = code.and_then(|code| refusal(code, reason)) {
            heard.refusal = Some(problem);
        } else if code != Some(RDKafkaErrorCode::AllBrokersDown) {
            heard.last = Some(reason.to_owned());
        }
    }

    /// Has the next [`Self::check`] fail.
    pub(super) fn refuse(&self, problem: Problem) {
        self.heard().refusal = Some(problem);
    }

    /// Fails if a login or a certificate was refused, or records are lost.
    pub(super) fn check(&self) -> Result<()> {
        self.heard().refusal.take().map_or(Ok(()), |problem| Err(Error::from_problem(problem)))
    }

    /// The error, and the last reason that was given since the previous call.
    pub(super) fn explain(&self, error: &KafkaError) -> String {
        match self.heard().last.take() {
            Some(reason) => format!("{error}: {reason}"),
            None => error.to_string(),
        }
    }

    /// Passes over the errors from which librdkafka recovers, such as an outage or a topic that
    /// does not exist yet.
    pub(super) fn tolerate(&self, error: &KafkaError) -> Result<()> {
        self.check()?;
        let cause = self.explain(error);
        let Some(code) = lasting(error) else {
            tracing::warn!(error = %cause, "waiting for Kafka");
            return Ok(());
        };
        let detail =
            format!("the Kafka consumer cannot go on: {cause}; check its properties and ACLs");
        Err(Error::from_problem(Problem::new(code, detail)))
    }
}

/// A connection that is lost during a handshake has the same codes, so the reason decides.
fn refusal(code: RDKafkaErrorCode, reason: &str) -> Option<Problem> {
    match code {
        RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SaslAuthenticationFailed
            if !reason.contains("failed: Local: ") =>
        {
            let detail = format!(
                "Kafka refuses the login: {reason}; check sasl.mechanism, sasl.username and \
                 sasl.password"
            );
            Some(Problem::new(ErrorCode::Unauthorized, detail))
        }
        RDKafkaErrorCode::SSL if reason.contains("certificate") => {
            Some(Problem::invalid(format!("cannot set up TLS with Kafka: {reason}")))
        }
        _ => None,
    }
}

fn lasting(error: &KafkaError) -> Option<ErrorCode> {
    use RDKafkaErrorCode as Kafka;
    match error.rdkafka_error_code() {
        Some(Kafka::TopicAuthorizationFailed | Kafka::GroupAuthorizationFailed) => {
            Some(ErrorCode::Forbidden)
        }
        Some(Kafka::AutoOffsetReset) => Some(ErrorCode::PositionExpired),
        Some(Kafka::MessageSizeTooLarge) => Some(ErrorCode::TooLarge),
        // After some of these librdkafka would go on past the records that it cannot read.
        Some(
            Kafka::BadCompression
            | Kafka::BadMessage
            | Kafka::NotImplemented
            | Kafka::InvalidGroupId
            | Kafka::InvalidSessionTimeout
            | Kafka::InconsistentGroupProtocol,
        ) => Some(ErrorCode::Invalid),
        Some(Kafka::Fatal) => Some(ErrorCode::Conflict),
        _ => matches!(error, KafkaError::MessageConsumptionFatal(_)).then_some(ErrorCode::Conflict),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_lost_during_a_handshake_is_waited_out() {
        let trouble = Trouble::default();
        let login =
            "SASL SCRAM-SHA-512 mechanism handshake failed: Local: Broker transport failure";
        let tls = "SSL handshake failed: error:0A000126:SSL routines::unexpected eof while reading";
        for (code, reason) in
            [(RDKafkaErrorCode::Authentication, login), (RDKafkaErrorCode::SSL, tls)]
        {
            trouble.note(Some(code), reason);
            trouble.tolerate(&KafkaError::MessageConsumption(code)).unwrap();
        }
    }
}
