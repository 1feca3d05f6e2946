// An immutable ordered set of strings (a treap). Adding shares all but one path with the old set,
// so every state of a document can keep its own version of the keys and items seen so far.
#pragma once

#include <functional>
#include <memory>

#include "support/basics.hpp"

namespace constrain {

class StringSet {
 public:
  bool empty() const { return !root_; }
  size_t size() const { return root_ ? root_->size : 0; }
  // Equal for copies of one version, for as long as one of them lives.
  uintptr_t version() const { return reinterpret_cast<uintptr_t>(root_.get()); }

  bool contains(std::string_view text) const {
    const std::string* found = first_from(text);
    return found && *found == text;
  }
  bool has_prefix(std::string_view prefix) const {
    const std::string* found = first_from(prefix);
    return found && starts_with(*found, prefix);
  }
  // The bytes that follow `prefix` in some member.
  ByteSet bytes_after(const std::string& prefix) const {
    ByteSet bytes;
    for (std::string least = prefix + '\0';; ++least.back()) {
      const std::string* found = first_from(least);
      if (!found || !starts_with(*found, prefix)) return bytes;
      bytes.add(least.back() = (*found)[prefix.size()]);
      if (least.back() == '\xff') return bytes;
    }
  }
  // Returns whether the text is new.
  bool add(std::string text) {
    if (contains(text)) return false;
    const size_t priority = std::hash<std::string>{}(text);
    root_ = insert(root_, {std::move(text), priority, 1, nullptr, nullptr});
    return true;
  }
  // The members in order, each after its length, so that equal sets give equal strings.
  std::string joined() const {
    std::string result;
    join(root_, result);
    return result;
  }

 private:
  struct Node;
  using Link = std::shared_ptr<const Node>;
  struct Node {
    std::string text;
    size_t priority;
    size_t size;
    Link left, right;
  };

  const std::string* first_from(std::string_view text) const {
    const std::string* found = nullptr;
    for (const Node* node = root_.get(); node;) {
      if (node->text < text) {
        node = node->right.get();
      } else {
        found = &node->text;
        node = node->left.get();
      }
    }
    return found;
  }

  static Link link(Node node, Link left, Link right) {
    node.size = 1 + (left ? left->size : 0) + (right ? right->size : 0);
    node.left = std::move(left);
    node.right = std::move(right);
    return std::make_shared<const Node>(std::move(node));
  }

  static Link insert(const Link& root, Node added) {
    if (!root) return link(std::move(added), nullptr, nullptr);
    if (added.text < root->text) {
      const Link left = insert(root->left, std::move(added));
      if (left->priority <= root->priority) return link(*root, left, root->right);
      return link(*left, left->left, link(*root, left->right, root->right));
    }
    const Link right = insert(root->right, std::move(added));
    if (right->priority <= root->priority) return link(*root, root->left, right);
    return link(*right, link(*root, root->left, right->left), right->right);
  }

  static void join(const Link& node, std::string& result) {
    if (!node) return;
    join(node->left, result);
    result += std::to_string(node->text.size()) + ':' + node->text;
    join(node->right, result);
  }

  Link root_;
};

}  // namespace constrain
