//! How fast a pass has lately been.

use crate::engine::Spent;

/// How far an analysis has come at some moment.
#[derive(Clone, Copy)]
pub struct Reading {
    /// The wall time since it began.
    pub seconds: f64,
    pub spent: Spent,
}

#[derive(Clone, Copy, Debug)]
pub struct Rates {
    /// CPU seconds for an instruction.
    pub scouting: f64,
    pub analyzing: f64,
    /// CPU seconds in a second. Other programs lower it, and so does waiting for the scout.
    pub cores: f64,
}

/// The readings so far.
#[derive(Default)]
pub struct Pace(Vec<Reading>);

impl Pace {
    pub fn note(&mut self, now: Reading) {
        self.0.push(now);
    }

    /// The first reading, which must have been noted.
    pub fn start(&self) -> Reading {
        self.0[0]
    }

    /// None until some of each kind of work is done.
    pub fn rates(&self) -> Option<Rates> {
        let scouting = |it: &Reading| it.spent.scouting.as_secs_f64();
        let analyzing = |it: &Reading| it.spent.analyzing.as_secs_f64();
        Some(Rates {
            scouting: self.rate(scouting, |it| it.spent.scouted as f64)?,
            analyzing: self.rate(analyzing, |it| it.spent.analyzed as f64)?,
            cores: self.rate(|it| scouting(it) + analyzing(it), |it| it.seconds)?,
        })
    }

    /// How much `amount` has grown for each of `base`, over the later half of that. The earlier has the
    /// start-up code, which is slow since all of it is new.
    fn rate(
        &self,
        amount: impl Fn(&Reading) -> f64,
        base: impl Fn(&Reading) -> f64,
    ) -> Option<f64> {
        let now = self.0.last()?;
        let middle = base(&self.start()).midpoint(base(now));
        let then = &self.0[self.0.partition_point(|it| base(it) <= middle).saturating_sub(1)];
        let rate = (amount(now) - amount(then)) / (base(now) - base(then));
        Some(rate).filter(|rate| rate.is_normal())
    }
}
