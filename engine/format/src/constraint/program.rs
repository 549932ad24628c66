//! A grammar compiled for llguidance's parser, apart from any vocabulary.

use std::sync::{Arc, LazyLock};

use llguidance::api::{GrammarInit, ParserLimits, TopLevelGrammar};
use llguidance::derivre::RegexAst;
use llguidance::earley::lexerspec::{LexemeIdx, LexerSpec};
use llguidance::earley::{
    self, ParamCond, ParamExpr, ParamRef, ParamValue, Parser, ParserRecognizer, SymIdx, SymbolProps,
};
use llguidance::toktrie::{ApproximateTokEnv, INVALID_TOKEN, TokEnv, TokRxInfo, TokTrie};

use super::FormatError;
use super::cursor::Cursor;
use super::error::contain;
use super::rules::{Breadth, Distinct, Grammar, GrammarRule, Keys, LexemeRole, Members, RuleId};

pub(crate) const REFUSAL_START: &str = "REFUSED: ";
const REFUSAL_REASON: &str = r"[^\x00-\x20\x7F][^\x00-\x1F\x7F]{0,199}";
/// Text that needs no escape in a JSON string. The lexer can prove that a state allows all of it.
const PLAIN_TEXT: &str = r#"[^"\\\x00-\x1F\x7F]+"#;
/// llguidance numbers symbols in 16 bits.
const MAX_SYMBOLS: usize = 65_000;

/// The parser wants a vocabulary only for grammars that name tokens, which ours never do.
pub(super) static NO_VOCABULARY: LazyLock<TokEnv> = LazyLock::new(|| {
    Arc::new(ApproximateTokEnv::new(TokTrie::from(&TokRxInfo::new(1, INVALID_TOKEN), &[b" ".to_vec()])))
});

/// Fuel is about 100 ns a unit. A grounded grammar gets more, in step with its source.
pub(super) fn limits(grammar: Option<&Grammar>) -> ParserLimits {
    const FUEL_PER_EXPRESSION: u64 = 2_000;
    let expressions = grammar.and_then(|grammar| grammar.expressions.as_ref()).map_or(0, |it| it.exprset().len());
    let fuel = 5_000_000 + FUEL_PER_EXPRESSION * expressions as u64;
    ParserLimits {
        max_items_in_row: 50_000,
        initial_lexer_fuel: fuel,
        step_lexer_fuel: fuel,
        step_max_items: 2_000_000,
        max_lexer_states: 500_000,
        max_grammar_size: MAX_SYMBOLS,
        precompute_large_lexemes: false,
        verbose_errors: false,
    }
}

#[derive(Clone)]
pub(crate) enum Language {
    /// Every text is JSON.
    Json(Arc<Grammar>),
    /// Every text is a tool call in [tags](super::tags), whose arrays and objects are JSON.
    Xml(Arc<Grammar>),
    /// A single lexeme.
    Text(Arc<Grammar>),
    Lark(Arc<str>),
}

impl Language {
    pub(crate) fn grammar(&self) -> Option<&Grammar> {
        match self {
            Self::Json(grammar) | Self::Xml(grammar) | Self::Text(grammar) => Some(grammar),
            Self::Lark(_) => None,
        }
    }
}

/// A program, as [`Grammars`](super::Grammars) takes it.
#[derive(Clone)]
pub struct Compiled {
    pub(crate) program: Arc<Program>,
    /// The name under which its lexer is kept for later answers. A program that is made for one answer has none.
    pub(crate) cache_key: Option<String>,
}

pub(crate) struct Program {
    pub language: Language,
    /// At the start of an answer. Never advanced: users take deep copies, so that it holds no lexer states.
    pub(super) parser: Parser,
    /// By rule.
    pub(super) lexemes: Vec<Option<LexemeIdx>>,
    /// By lexeme.
    pub(super) breadths: Vec<Breadth>,
    pub(super) roles: Vec<LexemeRole>,
    unquoted: Vec<bool>,
}

impl Program {
    /// Recursive, and may panic: call it on the deep stack.
    pub(crate) fn json(grammar: Grammar) -> Result<Self, FormatError> {
        Self::new(Language::Json(Arc::new(grammar)), false)
    }

    /// Recursive, and may panic: call it on the deep stack.
    pub(crate) fn new(language: Language, may_refuse: bool) -> Result<Self, FormatError> {
        let mut lowered = match &language {
            Language::Json(grammar) | Language::Xml(grammar) | Language::Text(grammar) => Lowered::of_rules(grammar)?,
            Language::Lark(text) => Lowered::of_lark(text)?,
        };
        if may_refuse {
            let line = vec![RegexAst::Literal(REFUSAL_START.into()), RegexAst::Regex(REFUSAL_REASON.into())];
            let refusal = lowered.symbol();
            lowered.make_lexeme(refusal, RegexAst::Concat(line))?;
            lowered.add_rule(lowered.grammar.start(), vec![refusal])?;
        }
        let Lowered { grammar, mut lexer, lexemes } = lowered;
        lexer.add_extra_lexemes(&[PLAIN_TEXT.into()]);

        let mut breadths = vec![Breadth::Narrow; lexer.lexemes.len()];
        let mut roles = vec![LexemeRole::Syntax; lexer.lexemes.len()];
        let mut unquoted = vec![false; lexer.lexemes.len()];
        if let Some(grammar) = language.grammar() {
            for (rule, index) in grammar.rules.iter().zip(&lexemes) {
                if let (GrammarRule::Lexeme(lexeme), Some(index)) = (rule, index) {
                    breadths[index.as_usize()] = lexeme.breadth;
                    roles[index.as_usize()] = roles[index.as_usize()].max(lexeme.role);
                    unquoted[index.as_usize()] = lexeme.is_unquoted;
                }
            }
        }
        let limits = limits(language.grammar());
        let compiled = grammar.compile(lexer, &limits).map_err(too_complex)?;
        let parser = Parser::new(NO_VOCABULARY.clone(), Arc::new(compiled), limits, Arc::default());
        Ok(Self { language, parser: parser.map_err(too_complex)?, lexemes, breadths, roles, unquoted })
    }

    pub(super) fn keys(&self) -> Keys {
        self.language.grammar().map_or(Keys::Declared, |grammar| grammar.rules.keys)
    }

    /// For each lexeme that the parser may be in, whether it is an unquoted value.
    pub(super) fn are_unquoted(&self, parser: &ParserRecognizer<'_>) -> impl Iterator<Item = bool> {
        parser.lexer().possible_lexemes(parser.lexer_state()).iter().map(|lexeme| self.unquoted[lexeme.as_usize()])
    }

    /// Whether no text at all fits.
    pub(crate) fn is_empty(self: &Arc<Self>) -> Result<bool, FormatError> {
        let mut cursor = self.cursor();
        let is_empty = contain(|| Ok(!cursor.is_complete() && cursor.next_bytes(0..=u8::MAX, 1).is_empty()))?;
        cursor.check().map(|()| is_empty)
    }

    /// Whether some text that fits starts with `start`.
    pub(crate) fn may_start_with(self: &Arc<Self>, start: &str) -> bool {
        self.cursor().admits(start.as_bytes())
    }

    /// Whether the mask lets a model write exactly this text, and stop.
    pub(crate) fn can_produce(self: &Arc<Self>, text: &str) -> bool {
        const TOKEN_BYTES: usize = 32;
        let mut cursor = self.cursor();
        let mut pieces = text.as_bytes().chunks(TOKEN_BYTES);
        contain(|| Ok(pieces.all(|piece| cursor.push(piece) == Ok(true)) && cursor.is_complete())).unwrap_or(false)
    }

    /// A cursor with a lexer of its own.
    pub(super) fn cursor(self: &Arc<Self>) -> Cursor {
        Cursor::new(self.clone(), self.parser.deep_clone())
    }
}

pub(super) fn too_complex(cause: impl std::fmt::Display) -> FormatError {
    FormatError::grammar(format!("the format is too complex ({cause}); simplify it"))
}

/// A grammar in llguidance's terms.
struct Lowered {
    grammar: earley::Grammar,
    lexer: LexerSpec,
    lexemes: Vec<Option<LexemeIdx>>,
}

impl Lowered {
    fn of_lark(text: &str) -> Result<Self, FormatError> {
        let refused =
            |reason: &dyn std::fmt::Display| FormatError::grammar(format!("the grammar is refused: {reason}"));
        let input = GrammarInit::Serialized(TopLevelGrammar::from_lark(text.into()));
        let (grammar, lexer) = input.to_internal(None, limits(None)).map_err(|error| refused(&error))?;
        if lexer.special_token_rx.is_some() {
            return Err(refused(&"it names a token (<…>); write text in quotes"));
        }
        if !lexer.can_rollback() {
            return Err(refused(&"stop= and max_tokens= are not supported; use suffix= or a bounded pattern"));
        }
        Ok(Self { grammar: grammar.optimize(), lexer, lexemes: Vec::new() })
    }

    fn of_rules(Grammar { rules, start, expressions }: &Grammar) -> Result<Self, FormatError> {
        let mut lexer = LexerSpec::new().map_err(too_complex)?;
        if let Some(expressions) = expressions {
            lexer.regex_builder = expressions.clone();
        }
        lexer.setup_lexeme_class(RegexAst::NoMatch).map_err(too_complex)?;
        let mut lowered = Self { grammar: earley::Grammar::new(None), lexer, lexemes: vec![None; rules.len()] };
        let top = lowered.symbol();
        lowered.grammar.sym_props_mut(top).is_start = true;

        let reachable = rules.reachable(*start);
        let too_many = || too_complex(format!("more than {MAX_SYMBOLS} rules"));
        if reachable.len() > MAX_SYMBOLS {
            return Err(too_many());
        }
        let mut symbols = vec![top; rules.len()];
        reachable.iter().for_each(|id| symbols[id.index()] = lowered.symbol());
        lowered.add_rule(top, vec![symbols[start.index()]])?;
        for id in reachable {
            let symbol = symbols[id.index()];
            match rules.get(id) {
                GrammarRule::Lexeme(lexeme) => {
                    lowered.lexemes[id.index()] = Some(lowered.make_lexeme(symbol, lexeme.regex.clone())?);
                }
                GrammarRule::Choice(alternatives) => {
                    for parts in alternatives {
                        lowered.add_rule(symbol, parts.iter().map(|part| symbols[part.index()]).collect())?;
                    }
                }
                // Earley parsers take left recursion in constant space.
                GrammarRule::Star(item) => {
                    lowered.add_rule(symbol, vec![])?;
                    lowered.add_rule(symbol, vec![symbol, symbols[item.index()]])?;
                }
                GrammarRule::Distinct(list) => lowered.add_distinct(symbol, list, &symbols)?,
                GrammarRule::Members(members) => lowered.add_members(symbol, members, &symbols)?,
            }
        }
        // Lists and members add symbols of their own.
        match lowered.grammar.num_symbols() <= MAX_SYMBOLS {
            true => Ok(lowered),
            false => Err(too_many()),
        }
    }

    /// The parameter of `rest` has a bit for each item used so far.
    fn add_distinct(&mut self, symbol: SymIdx, list: &Distinct, symbols: &[SymIdx]) -> Result<(), FormatError> {
        let rest = self.symbol();
        self.grammar.make_parametric(rest).map_err(too_complex)?;
        let plain = |id: RuleId| (symbols[id.index()], ParamExpr::Null);
        let mut rules = vec![(rest, ParamCond::BitCountGE(ParamRef::full(), list.min), vec![])];
        for (bit, &item) in (0..).zip(&list.items) {
            let used = ParamValue(1 << bit);
            let is_unused = ParamCond::EQ(ParamRef::single_bit(bit), ParamValue(0));
            let fits = ParamCond::And(is_unused.into(), ParamCond::BitCountLT(ParamRef::full(), list.max).into());
            rules.push((symbol, ParamCond::True, vec![plain(item), (rest, ParamExpr::Const(used))]));
            rules.push((rest, fits, vec![plain(list.separator), plain(item), (rest, ParamExpr::BitOr(used))]));
        }
        let mut rules = rules.into_iter();
        rules.try_for_each(|(rule, when, parts)| self.grammar.add_rule_ext(rule, when, parts)).map_err(too_complex)
    }

    /// The parameter of `rest` counts the required members in its low half, and the others in its high half.
    fn add_members(&mut self, symbol: SymIdx, members: &Members, symbols: &[SymIdx]) -> Result<(), FormatError> {
        let (required, others) = (ParamRef::new(0, 32), ParamRef::new(32, 64));
        let count = |count: usize| ParamValue(count.min(u32::MAX as usize) as u64);
        let (least, most) = members.others().unwrap_or_default();
        let rest = self.symbol();
        self.grammar.make_parametric(rest).map_err(too_complex)?;
        let plain = |id: RuleId| (symbols[id.index()], ParamExpr::Null);

        let has_required = ParamCond::EQ(required, count(members.required.len()));
        let is_whole = ParamCond::And(has_required.clone().into(), ParamCond::GE(others, count(least)).into());
        let mut rules = vec![(rest, is_whole, vec![plain(members.close)])];
        let waits = members.defers_additional && !members.required.is_empty();
        let is_early = ParamCond::LT(others, count(members.optional.len() + Members::MAX_EARLY_ADDITIONAL));
        let may_add = if waits { has_required } else { ParamCond::Or(has_required.into(), is_early.into()) };
        for (ids, counter, limit, may_lead, is_due) in [
            (&members.required, required, members.required.len(), true, ParamCond::True),
            (&members.optional, others, most, true, ParamCond::True),
            (&members.additional, others, most, !waits, may_add),
        ] {
            if ids.is_empty() || limit == 0 {
                continue;
            }
            let one = self.symbol();
            ids.iter().try_for_each(|id| self.add_rule(one, vec![symbols[id.index()]]))?;
            let first = ParamExpr::Const(ParamValue(1 << counter.start()));
            rules.extend(may_lead.then(|| (symbol, ParamCond::True, vec![(one, ParamExpr::Null), (rest, first)])));
            let another = vec![plain(members.comma), (one, ParamExpr::Null), (rest, ParamExpr::Incr(counter))];
            rules.push((rest, ParamCond::And(ParamCond::LT(counter, count(limit)).into(), is_due.into()), another));
        }
        let mut rules = rules.into_iter();
        rules.try_for_each(|(rule, when, parts)| self.grammar.add_rule_ext(rule, when, parts)).map_err(too_complex)
    }

    fn symbol(&mut self) -> SymIdx {
        self.grammar.fresh_symbol_ext("", SymbolProps::default())
    }

    fn add_rule(&mut self, symbol: SymIdx, parts: Vec<SymIdx>) -> Result<(), FormatError> {
        self.grammar.add_rule(symbol, parts).map_err(too_complex)
    }

    fn make_lexeme(&mut self, symbol: SymIdx, regex: RegexAst) -> Result<LexemeIdx, FormatError> {
        let index = self.lexer.add_greedy_lexeme(String::new(), regex, false, None, usize::MAX).map_err(too_complex)?;
        self.grammar.make_terminal(symbol, index, &self.lexer).map_err(too_complex)?;
        Ok(index)
    }
}
