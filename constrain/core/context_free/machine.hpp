// The machine for context-free grammars.
//
// Its tables grow with every new context, so they count towards the vocabulary's cache and go when
// that is emptied. A state therefore keeps the text that led to it, and is worked out again if its
// numbers are those of tables that have gone. One thread at a time uses the tables.
#pragma once

#include "context_free/stepper.hpp"
#include "support/fork_safe_mutex.hpp"

namespace constrain::context_free {

class ContextFreeMachine final : public Machine {
 public:
  ContextFreeMachine(const Blueprint& blueprint, std::shared_ptr<Lexicon> lexicon);
  ContextFreeMachine(const ContextFreeMachine&) = delete;

  const Language& language() const { return language_; }
  const CharacterTries& tries() const { return lexicon_->survey<CharacterTries>(); }

  // Why no output was found, as far as is known.
  struct Diagnosis {
    bool gave_up, is_too_ambiguous;
    std::optional<std::pair<int32_t, int32_t>> swallowed;
  };
  Diagnosis diagnose() const;

  StatePointer read(const MachineState& state, std::string_view& bytes,
                    bool stops_if_complete) const override;
  StatePointer after_tokens(const MachineState& state, const Token* begin, const Token* end,
                            bool first) const override;
  bool surely_refuses(const MachineState& state, Token token, bool first) const override;
  bool takes_eos(const MachineState& state, std::optional<Token> token) const override;
  Prospects prospects(const MachineState& state) const override;
  Ban why_refused(const MachineState& state, uint8_t byte) const override;
  OpenValues open_values(const MachineState& state) const override;
  bool fits(const MachineState& state, Budget budget) const override;
  Cost cost(const MachineState& state, Budget budget) const override;
  std::optional<std::vector<Token>> ending(const MachineState& state, bool first,
                                           std::optional<int64_t> promised) const override;
  std::optional<std::string> example() const override { return language_.example(); }
  bool describe(const MachineState& state, Detail detail, Key& key, Cost* base) const override;
  MaskFacts fill(const MachineState& state, Budget budget, bool first,
                 MaskWriter& writer) const override;

 private:
  class Session;

  std::shared_ptr<Lexicon> lexicon_;
  const Language language_;
  mutable ForkSafeMutex mutex_;
  mutable Cache cache_;  // It owns the stepper.
  mutable std::weak_ptr<Stepper> stepper_;
  mutable size_t counted_bytes_ = 0, replayed_bytes_ = 0;
};

}  // namespace constrain::context_free
