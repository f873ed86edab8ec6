//! The life of one request, as a state machine. It does no I/O and needs no runtime: each
//! transition returns what its caller has to do. `docs/architecture.md` has the diagram.

use std::mem;

/// Where a request's output goes.
#[derive(Debug, PartialEq)]
pub(super) enum Destination<R, T> {
    /// To the client that waits for the response.
    Response(R),
    /// Into a task, with which the client has been answered.
    Task(T),
}

enum Phase<R, T> {
    Running(Destination<R, T>),
    /// A timeout, a shutdown or a round of questions has stopped the handler, and will answer in
    /// its place.
    Interrupted(Destination<R, T>),
    /// The outcome is decided, and nothing but it may still be sent.
    Concluded(Destination<R, T>),
    Ended,
}

/// Work that a stop must not drop: a shield, or a plain `fn`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unstoppable {
    /// In the handler's future, which is kept for its sake.
    InHandler,
    /// Inside other such work, which could not finish without it.
    Nested,
    /// In a task that the handler has spawned, which nothing drops.
    Spawned,
}

pub(super) struct Lifecycle<R, T> {
    phase: Phase<R, T>,
    /// Whether the handler has been told to stop, which a normal return does not do.
    is_stopped: bool,
    in_handler: u32,
    elsewhere: u32,
}

impl<R, T> Lifecycle<R, T> {
    /// Without a responder it has ended already, and nothing can be sent.
    pub fn new(responder: Option<R>) -> Self {
        let phase = responder.map_or(Phase::Ended, |to| Phase::Running(Destination::Response(to)));
        Self { phase, is_stopped: false, in_handler: 0, elsewhere: 0 }
    }

    /// Where notifications go, while any may be sent.
    #[inline]
    pub fn open_destination(&self) -> Option<&Destination<R, T>> {
        match &self.phase {
            Phase::Running(to) | Phase::Interrupted(to) => Some(to),
            Phase::Concluded(_) | Phase::Ended => None,
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended)
    }

    /// Whether the handler's future is to be dropped now.
    pub fn may_drop_handler(&self) -> bool {
        self.is_stopped && self.in_handler == 0
    }

    pub fn has_unstoppable_work(&self) -> bool {
        self.in_handler + self.elsewhere > 0
    }

    fn step<A>(&mut self, next: impl FnOnce(Phase<R, T>) -> (Phase<R, T>, A)) -> A {
        let action;
        (self.phase, action) = next(mem::replace(&mut self.phase, Phase::Ended));
        action
    }

    /// An outcome is at hand. Returns whether it is the first, and so the one to [`Self::end`] with.
    pub fn conclude(&mut self) -> bool {
        self.step(|phase| match phase {
            Phase::Running(to) | Phase::Interrupted(to) => (Phase::Concluded(to), true),
            other => (other, false),
        })
    }

    /// Returns where to send the outcome, unless the request was cancelled meanwhile.
    pub fn end(&mut self) -> Option<Destination<R, T>> {
        self.step(|phase| match phase {
            Phase::Concluded(to) => (Phase::Ended, Some(to)),
            other => (other, None),
        })
    }

    /// The client gives up the request. Returns the responder, which is to be dropped unused. A
    /// task is out of reach, since its request has been answered.
    pub fn cancel(&mut self) -> Option<R> {
        let responder = self.step(|phase| match phase {
            Phase::Running(Destination::Response(responder))
            | Phase::Interrupted(Destination::Response(responder))
            | Phase::Concluded(Destination::Response(responder)) => (Phase::Ended, Some(responder)),
            other => (other, None),
        });
        self.is_stopped |= responder.is_some();
        responder
    }

    /// Time is up. Returns whether the caller is the one to conclude the request.
    pub fn interrupt(&mut self) -> bool {
        let is_first = self.step(|phase| match phase {
            Phase::Running(to) => (Phase::Interrupted(to), true),
            other => (other, false),
        });
        self.is_stopped |= is_first;
        is_first
    }

    /// The request becomes a task. Returns the responder, which is to be given the task's id.
    pub fn detach(&mut self, task: T) -> Option<R> {
        self.step(|phase| match phase {
            Phase::Running(Destination::Response(responder)) => {
                (Phase::Running(Destination::Task(task)), Some(responder))
            }
            other => (other, None),
        })
    }

    /// Nobody will see a running handler to its end: its server or its task's record is gone.
    /// Returns where its outcome would have gone.
    pub fn abandon(&mut self) -> Option<Destination<R, T>> {
        let destination = self.step(|phase| match phase {
            Phase::Running(to) => (Phase::Ended, Some(to)),
            other => (other, None),
        });
        self.is_stopped |= destination.is_some();
        destination
    }

    /// The handler needs input, which only a response can ask for. Returns whether the caller is
    /// the one to conclude the request.
    pub fn interrupt_for_input(&mut self) -> bool {
        matches!(self.phase, Phase::Running(Destination::Response(_))) && self.interrupt()
    }

    /// Returns whether the work may begin. After a stop, a handler that is kept for the sake of
    /// one shield must not start the next.
    pub fn begin(&mut self, work: Unstoppable) -> bool {
        let may_begin = !self.is_stopped || work != Unstoppable::InHandler;
        *self.count_of(work) += u32::from(may_begin);
        may_begin
    }

    pub fn finish(&mut self, work: Unstoppable) {
        *self.count_of(work) -= 1;
    }

    fn count_of(&mut self, work: Unstoppable) -> &mut u32 {
        match work {
            Unstoppable::InHandler | Unstoppable::Nested => &mut self.in_handler,
            Unstoppable::Spawned => &mut self.elsewhere,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Unstoppable::{InHandler, Nested, Spawned};
    use super::*;

    fn running() -> Lifecycle<&'static str, &'static str> {
        Lifecycle::new(Some("client"))
    }

    #[test]
    fn a_return_is_answered_and_stops_nothing() {
        let mut request = running();
        assert!(request.conclude());
        assert_eq!(request.open_destination(), None);
        assert_eq!(request.end(), Some(Destination::Response("client")));
        assert_eq!((request.cancel(), request.interrupt()), (None, false));
        assert!(!request.is_stopped());
    }

    #[test]
    fn a_task_takes_the_output_and_outlasts_a_cancellation() {
        let mut request = running();
        assert_eq!(request.detach("task"), Some("client"));
        assert_eq!(request.cancel(), None);
        assert!(!request.is_stopped() && request.conclude());
        assert_eq!(request.end(), Some(Destination::Task("task")));
    }

    #[test]
    fn a_stopped_handler_lives_for_its_running_shields_and_begins_no_other() {
        let mut request = running();
        assert!(request.begin(InHandler) && request.interrupt());
        assert!(!request.begin(InHandler));
        assert!(request.begin(Nested) && request.begin(Spawned));
        request.finish(Nested);
        assert!(!request.may_drop_handler());
        request.finish(InHandler);
        assert!(request.may_drop_handler() && request.has_unstoppable_work());
    }

    /// Tries every sequence of six events.
    #[test]
    fn whatever_happens_the_responder_is_given_out_once_and_nothing_follows() {
        for mut sequence in 0..6_u32.pow(6) {
            let (mut request, mut responses, mut is_closed) = (running(), 0, false);
            let is_response = |to| matches!(to, Some(Destination::Response(_)));
            for _ in 0..6 {
                responses += u32::from(match sequence % 6 {
                    0 => request.conclude() && is_closed,
                    1 => is_response(request.end()),
                    2 => request.cancel().is_some(),
                    3 => request.interrupt() && is_closed,
                    4 => request.detach("task").is_some(),
                    _ => is_response(request.abandon()),
                });
                sequence /= 6;
                let to = request.open_destination();
                assert!(to.is_none() || !is_closed, "it opened again");
                assert!(responses == 0 || !matches!(to, Some(Destination::Response(_))));
                is_closed = to.is_none();
            }
            request.conclude();
            assert_eq!(responses + u32::from(is_response(request.end())), 1);
        }
    }
}
