<footer><?php bloginfo('name'); ?></footer>
